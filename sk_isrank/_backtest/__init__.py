"""Score finished tables of lists, and compare models over the splits of a log."""
