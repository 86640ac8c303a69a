"""The Tweedie's series and its derivatives against mpmath, on each side of every change of method."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np

from jaxcat.special.compound import log_compound_density

CASES = [
    (1e-6, 3.0),
    (0.7, 1e-4),
    (2.5, 60.0),
    (33.9, 1e-3),
    (34.1, 1e-3),
    (34.1, 14.0),
    (34.6, 15.0),
    (60.3, 300.0),
    (500.0, 0.5),
]


def series(u, v):
    rate, shape = mpmath.exp(u), mpmath.exp(v)
    reach = int(12 * mpmath.sqrt(rate / (1 + shape))) + 40
    logs = (
        j * (u + shape * (u + v)) - mpmath.loggamma(j + 1) - mpmath.loggamma(j * shape)
        for j in range(max(int(rate) - reach, 1), int(rate) + reach)
    )
    return mpmath.log(mpmath.fsum(map(mpmath.exp, logs))) - rate * (1 + shape)


def limit(u, v):
    """Countless tiny amounts add up to one gamma amount."""
    shape = mpmath.exp(u + v)
    return shape * mpmath.log(shape) - shape - mpmath.loggamma(shape)


def test_the_series_has_two_derivatives_at_any_rate_and_shape():
    def in_logs(x):
        return log_compound_density(*jnp.exp(x))

    def slopes(x):
        value, slope = jax.value_and_grad(in_logs)(x)
        return slope, jnp.hstack([value, slope])

    points = np.log([*CASES, (1e13, 3e-13)])
    with jax.enable_x64(True):
        second, first = map(np.asarray, jax.jit(jax.vmap(jax.jacfwd(slopes, has_aux=True)))(points))
    orders = [(0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (1, 1), (0, 2)]
    with mpmath.workdps(25):
        functions = [series] * len(CASES) + [limit]
        wanted = [
            [float(mpmath.diff(f, x, n)) for n in orders]
            for f, x in zip(functions, points.tolist(), strict=True)
        ]
    np.testing.assert_allclose(np.hstack([first, second.reshape(-1, 4)]), wanted, rtol=1e-9, atol=1e-10)
