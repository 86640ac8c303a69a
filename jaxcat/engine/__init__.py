"""Arrays in, arrays out: constraints, derivatives, row sweeps, Newton, optax, implicit gradients."""
