"""Train the factors by importance sampling, update them, and fold in histories."""
