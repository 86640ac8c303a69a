"""Log tails and their first two derivatives against mpmath, far into both tails and at exactly 0."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest

import jaxcat as jc

WIDE = [0.0, 1e-12, 0.3, 1.0, 2.9, 3.1, 5.0, 6.0, 8.0, 12.0, 20.0, 26.0, 37.6, 60.0, 300.0, 700.0]
WIDE = sorted({sign * x for x in WIDE for sign in (1, -1)})
NEAR = [-300.0, -30.0, -7.0, -1.0, -1e-17, 0.0, 0.4, 1.0, 3.0, 9.0, 40.0]


def mirrored(cdf):
    return cdf, lambda x: cdf(-x)


def gumbel(x):
    return -mp.expm1(-mp.exp(x)) if x < 10 else mp.mpf(1)


def gumbel_sf(x):
    return mp.exp(-mp.exp(x))


def aranda_ordaz(lam):
    def hazard(x):
        return mp.log1p(lam * mp.exp(x)) / lam

    return lambda x: -mp.expm1(-hazard(x)), lambda x: mp.exp(-hazard(x))


def student(df):
    def cdf(x):
        tail = mp.betainc(mp.mpf(df) / 2, 0.5, 0, df / (df + x * x), regularized=True) / 2
        return tail if x < 0 else 1 - tail

    return mirrored(cdf)


def exact(law, points, digits=120, step="1e-35"):
    """Tails by orders by points. Differences at this precision leave no error that a float could see."""
    out = np.empty((2, 3, len(points)))
    with mp.workdps(digits):
        h = mp.mpf(step)
        for j, x in enumerate(map(mp.mpf, points)):
            small = int(law[1](x) < law[0](x))
            tails = [law[small](x + k * h) for k in (-1, 0, 1)]
            logs = [mp.log(p) for p in tails], [mp.log1p(-p) if p > 1e-400 else -p for p in tails]
            for tail, (a, b, c) in zip((small, 1 - small), logs, strict=True):
                out[tail, :, j] = float(b), float((c - a) / (2 * h)), float((a - 2 * b + c) / h**2)
    return out


def computed(link, points, x64=True, **shape):
    """The same by autodiff, forward over reverse as in a fit."""

    def orders(x):
        def slope(x):
            tails, pull = jax.vjp(lambda x: jnp.stack(link.log_tails(x, **shape)), x)
            return jax.vmap(pull)(jnp.eye(2, dtype=x.dtype))[0], tails

        first, second, value = jax.jvp(slope, (x,), (jnp.ones_like(x),), has_aux=True)
        return jnp.stack([value, first, second], axis=1)

    with jax.enable_x64(x64):
        link = link.frozen()
        out = np.array(jax.jit(jax.vmap(orders, out_axes=-1))(jnp.array(points)))
    assert out.dtype == (np.float64 if x64 else np.float32)
    return out


LAWS = {
    "logit": mirrored(lambda x: 1 / (1 + mp.exp(-x))),
    "probit": mirrored(mp.ncdf),
    "cauchit": mirrored(lambda x: mp.atan2(1, -x) / mp.pi),
    "cloglog": (gumbel, gumbel_sf),
    "loglog": (lambda x: gumbel_sf(-x), lambda x: gumbel(-x)),
}


@pytest.mark.parametrize("name", LAWS)
@pytest.mark.parametrize("x64", [True, False])
def test_standard_links(name, x64):
    reach = 700 if x64 or "loglog" not in name else 60  # exp(exp(x)) has no logarithm in float32 beyond that
    points = [float(np.float64(x) if x64 else np.float32(x)) for x in WIDE if abs(x) <= reach]
    if "loglog" in name:  # differences of exp(-exp(x)) need as many digits as exp(x) has
        points = [x for x in points if (x if name == "cloglog" else -x) <= 60]
    expected = exact(LAWS[name], points, 440, "1e-40")
    actual = computed(getattr(jc.links, name), points, x64)
    np.testing.assert_allclose(actual, expected, *((1e-12, 1e-300) if x64 else (5e-5, 1e-35)))


@pytest.mark.parametrize("lam", [1e-9, 0.4, 25.0])
def test_aranda_ordaz(lam):
    actual = computed(jc.links.aranda_ordaz(), WIDE, lam=lam)
    np.testing.assert_allclose(actual, exact(aranda_ordaz(lam), WIDE, 440), 1e-11, 1e-15)


def log_gamma(q):
    def tail(lower):
        return lambda x: mp.gammainc(
            q**-2, *sorted([mp.exp(q * x) / q**2, 0 if lower else mp.inf]), regularized=True
        )

    return tail(True), tail(False)


def laplace(x):
    return mp.exp(x) / 2 if x < 0 else 1 - mp.exp(-x) / 2


def two_piece(x):
    """The density `exp(3 x)` below its kink at 0 and `exp(-x)` above, which has its median elsewhere."""
    return (
        (mp.exp(3 * x) / 4, 1 - mp.exp(3 * x) / 4) if x < 0 else (1 - 3 * mp.exp(-x) / 4, 3 * mp.exp(-x) / 4)
    )


DENSITIES = {
    "heavy": (jc.links.student_t(0.3), student(mp.mpf(0.3))),
    "skewed": (jc.links.log_gamma(0.25), log_gamma(mp.mpf(0.25))),
    "skew-normal": (
        jc.links.skew_normal(1),
        (lambda x: mp.ncdf(x) ** 2, lambda x: mp.ncdf(-x) * (1 + mp.ncdf(x))),
    ),
    "narrow, shifted, not normalised": (
        jc.Link(logpdf=lambda x: 7 - 8 * (x - 9.5) ** 2),
        (lambda x: mp.ncdf(4 * (x - 9.5)), lambda x: mp.ncdf(4 * (9.5 - x))),
    ),
    "kinked at 0": (
        jc.Link(logpdf=lambda x: jnp.minimum(3 * x, -x)),
        (lambda x: two_piece(x)[0], lambda x: two_piece(x)[1]),
    ),
    "kinked elsewhere": (
        jc.Link(logpdf=lambda x: -jnp.abs(x - 0.7)),
        (lambda x: laplace(x - 0.7), lambda x: laplace(0.7 - x)),
    ),
}


@pytest.mark.parametrize("name", DENSITIES)
def test_densities(name):
    link, law = DENSITIES[name]
    actual, expected = computed(link, NEAR), exact(law, NEAR, 70, "1e-20")
    if name == "kinked at 0":  # where the second derivative has two values
        at = np.abs(NEAR) < 1e-10
        assert np.isfinite(actual[:, 2, at]).all()
        actual[:, 2, at] = expected[:, 2, at]
    np.testing.assert_allclose(actual[:, :2], expected[:, :2], 1e-10, 1e-300)
    np.testing.assert_allclose(actual[:, 2], expected[:, 2], 1e-8, 1e-12)


def test_density_in_float32():
    actual = computed(jc.links.student_t(3), NEAR, x64=False)
    np.testing.assert_allclose(actual, exact(student(3), NEAR, 70, "1e-20"), 1e-4, 1e-6)


@pytest.mark.parametrize(
    "link",
    [
        jc.Link(cdf=lambda x: jax.lax.erfc(-x / np.sqrt(2)) / 2),
        jc.Link(logcdf=lambda x: jnp.log(jax.lax.erfc(-x / np.sqrt(2)) / 2)),
    ],
)
def test_a_symmetric_link_has_both_tails(link):
    points = [x for x in WIDE if abs(x) <= (26 if link.is_plain else 20)]
    np.testing.assert_allclose(computed(link, points), exact(LAWS["probit"], points), 1e-9, 1e-300)


def test_a_density_may_close_over_a_parameter():
    def log_cdf(centre):
        return jc.Link(logpdf=lambda x: -((x - centre) ** 2) / 2).log_tails(0.5)[0]

    with jax.enable_x64(True):
        slope = float(jax.jit(jax.grad(log_cdf))(0.2))
    np.testing.assert_allclose(slope, float(-mp.npdf(0.3) / mp.ncdf(0.3)), 1e-12)


def test_a_link_that_is_lopsided_only_far_out_keeps_its_own_tails():
    def logcdf(x):  # logistic, but with a heavier lower tail from -40 on
        return jnp.where(x < -40, x / 2 - 20, jax.nn.log_sigmoid(x))

    np.testing.assert_allclose(computed(jc.Link(logcdf=logcdf), [-60.0, 60.0])[:, 0].diagonal(), [-50, -60])


@pytest.mark.parametrize(
    ("link", "law"),
    [
        (jc.Link(logcdf=jax.scipy.stats.norm.logcdf), "probit"),
        (jc.Link(logsf=jax.scipy.stats.norm.logsf), "probit"),
        (jc.Link(cdf=jax.scipy.stats.norm.cdf), "probit"),
        (jc.Link(logcdf=jax.nn.log_sigmoid), "logit"),
    ],
)
def test_the_functions_of_jax_keep_both_tails(link, law):
    points = [x for x in WIDE if abs(x) <= 12]
    np.testing.assert_allclose(computed(link, points), exact(LAWS[law], points), 1e-9, 1e-15)
