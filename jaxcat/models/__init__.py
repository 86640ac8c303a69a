"""Log-likelihoods and links, and nothing else."""
