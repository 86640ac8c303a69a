"""The model object, the ways to fit it, and the results."""
