"""Choose every weight: one hold-out, one trial fit, and one search."""
