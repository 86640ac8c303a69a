"""Hierarchical log-linear models of tables."""
