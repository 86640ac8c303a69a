"""Formulas, levels and missing values, turned into arrays and names."""
