"""The search for the maximum, its limits and boundaries, and its derivatives."""
