"""The public classes, which read arguments, hold a model, and write answers."""
