"""A specification in PyMC, as a whole model or as one term, and from a trace back to a fit."""
