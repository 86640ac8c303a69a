"""How JAX is called: precision, the tracing of users' functions, kernels, threads and devices."""
