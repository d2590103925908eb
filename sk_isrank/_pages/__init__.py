"""A shop's pages that start from an item: what goes with it, what is like it, and who wants it."""
