"""Make links.png: `python docs/images/links.py`."""

from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt

import jaxcat as jc

own = jc.Link(
    logpdf=lambda x: jax.nn.logsumexp(-((x - jnp.array([-1.4, 1.4])) ** 2) / 2 + jnp.array([0, 0.4]))
)
links = {name: name for name in ("logit", "probit", "cloglog", "cauchit")} | {"your own density": own}
with plt.rc_context({"lines.linewidth": 2, "font.size": 11}):
    figure, axes = plt.subplots(1, 2, figsize=(9.5, 3.4), layout="constrained")
    jc.plot.links(links, limits=(-6, 5), ax=axes)
    figure.savefig(Path(__file__).with_suffix(".png"), dpi=110)
