"""Designs, likelihoods, information and penalties: arrays in, arrays out."""
