"""Stored fits. A fit becomes a state in plain terms, and is made again from that by its public call."""
