"""The steps of a fit, an update and an erasure, and the choice of the weights."""
