"""Contingency tables, and the structure of their hierarchical models."""
