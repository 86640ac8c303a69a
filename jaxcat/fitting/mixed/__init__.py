"""Regressions with random effects: from the terms of their formulas to a fit and its results."""
