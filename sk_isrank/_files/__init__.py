"""Model files: ``.npz`` archives of plain arrays and JSON. ``docs/files.rst`` has the format."""
