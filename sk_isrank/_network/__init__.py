"""A small network that predicts the next basket from the latest ones."""
