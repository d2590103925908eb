"""Recommendations from a table of events with the user's own ids."""
