"""From a model and a request to ranked lists."""
