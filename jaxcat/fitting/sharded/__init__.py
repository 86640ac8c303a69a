"""Eager fits of sharded arrays. Each shard is swept where it lies, and only sums are exchanged."""
