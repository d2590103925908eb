"""Compiled loops: arrays in, arrays out. Nothing here knows about scikit-learn."""
