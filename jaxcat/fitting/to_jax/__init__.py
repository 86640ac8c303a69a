"""`Fit.to_jax`: a fitted model as pure JAX functions, with its estimates and its data."""
