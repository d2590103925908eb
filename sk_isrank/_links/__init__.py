"""Links between items: learning them, keeping them up to date, and choosing their weight."""
