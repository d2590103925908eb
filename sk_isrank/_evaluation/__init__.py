"""Hold-outs, measures of lists, and the baselines that a model has to beat."""
