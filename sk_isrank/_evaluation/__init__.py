"""Hold out interactions, rank, and measure the lists."""
