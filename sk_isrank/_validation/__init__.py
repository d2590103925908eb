"""Users' matrices, ids and parameters, checked. Nothing below this layer checks an index."""
