"""What the two matrix estimators share."""
