"""A score as a weighted sum of terms: what a term is, and how lists and reasons follow."""
