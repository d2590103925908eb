"""Files and pickles, of this format and of the earlier ones. ``docs/files.rst`` has the format."""
