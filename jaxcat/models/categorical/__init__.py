"""Multinomial and ordinal models."""
