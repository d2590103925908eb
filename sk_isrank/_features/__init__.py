"""What features add to a model: vectors for new items, look-alikes, and their weights."""
