"""Matrices of features: their scales, a regression on them, and their nearest rows."""
