"""Warm fits with links that are given by a density or a quantile function, beside the logit."""

import warnings
from functools import partial

import numpy as np
from harness import Row, record, seconds
from scipy import stats

import jaxcat as jc

SIZES, P = (10_000, 200_000), 5
LAWS = {
    "Student t": (jc.links.student_t, 4.0, stats.t(4)),
    "Skew-normal": (jc.links.skew_normal, 3.0, stats.skewnorm(3)),
    "Pregibon": (partial(jc.links.pregibon, b=0.0), -0.1, stats.tukeylambda(-0.1)),
}


def data(n, law):
    """A design, and five ordered levels whose latent variable has the `law`."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, P))
    latent = x @ np.linspace(-0.5, 0.8, P) + law.rvs(n, random_state=rng)
    return np.digitize(latent, np.quantile(latent, [0.15, 0.4, 0.6, 0.85])), x


def rows():
    for n in SIZES:
        for name, (family, shape, law) in LAWS.items():
            y, x = data(n, law)
            logit = seconds(lambda y=y, x=x: jc.ordinal(y, x).bse, 0.3)[0]
            for kind, link in (("fixed", family(shape)), ("estimated", family())):
                warm, first, _ = seconds(lambda y=y, x=x, link=link: jc.ordinal(y, x, link=link).bse, 0.5)
                target = "; the target is 3 at most" if link.is_density else ""
                note = f"{warm / logit:.1f} times the logit{target}."
                yield Row(f"Cumulative, {name} with its shape {kind}, {n:,} x {P}", warm, first, note=note)
    doses = {"x": np.linspace(-2, 2, 9), "y": [9, 17, 30, 51, 83, 121, 159, 186, 197], "n": [200] * 9}
    fit = jc.glm("y ~ x", doses, link="stukel", trials="n")
    warm, first, _ = seconds(lambda: jc.link_power(fit, n=1000, seed=0))
    yield Row("Size and power of Stukel's test, 1,000 draws each, 9 doses", warm, first)


if __name__ == "__main__":
    warnings.simplefilter("ignore", jc.BoundaryWarning)
    record("links", rows())
