"""Exact top-N lists, from vectors, links and filters. It knows no term."""
