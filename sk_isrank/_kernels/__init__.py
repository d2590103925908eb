"""Compiled loops, and the arrays and threads that feed them. Nothing here knows a model."""
