"""Answer a request from a model: lists, scores, explanations and the item pages."""
