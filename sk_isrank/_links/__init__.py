"""Sparse links between items, and the search and the regression that learn them."""
