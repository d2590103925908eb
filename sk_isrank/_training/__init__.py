"""Fits, updates and fold-in: from a canonical matrix to a model."""
