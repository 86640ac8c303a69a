"""Clustered data with R's fits of them, and a marginal likelihood by brute force."""

import functools
import json
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special, stats

import jaxcat as jc

DATA = Path(__file__).parent / "data"
R = json.loads((DATA / "mixed.json").read_text())
HERDS = "incidence ~ C(period) + (1 | herd)"
GRID = np.sinh(np.linspace(-12, 12, 1201))
WIDTHS = np.hypot(1, GRID) * 24 / 1200
NORMAL = stats.norm.pdf(GRID) * WIDTHS


def read(name):
    return pd.read_csv(DATA / f"mixed_{name}.csv")


def sleep():
    """Unbalanced, so that nothing is right by symmetry."""
    return read("sleep").drop([2, 13, 14, 15, 16, 17, 98])


@functools.cache
def herds(nodes=None):
    return jc.glm(HERDS, read("cbpp"), trials="size", quadrature=nodes)


def binary(seed, groups=60, size=5, sd=1.0, draw=None):
    rng = np.random.default_rng(seed)
    g, x = np.repeat(np.arange(groups), size), rng.normal(size=groups * size)
    effects = sd * (draw or rng.standard_normal)(groups)
    return pd.DataFrame({"y": 1.0 * (rng.logistic(size=len(g)) < x - 0.5 + effects[g]), "x": x, "g": g})


def group_logliks(d, params, law=stats.norm):
    """Those of a logit with a random intercept, by the trapezoid rule on one fine grid for all."""
    intercept, slope, sd = params
    eta = (intercept + slope * d.x.to_numpy())[:, None] + sd * GRID
    rows = special.log_expit((2 * d.y.to_numpy() - 1)[:, None] * eta)
    totals = pd.DataFrame(rows).groupby(d.g.to_numpy()).sum().to_numpy()
    return special.logsumexp(totals + law.logpdf(GRID) + np.log(WIDTHS), axis=1)


def slopes(function, at, step=1e-4):
    """Central differences, with a last axis for the argument."""
    moves = step * np.eye(len(at))
    return np.stack([(function(at + move) - function(at - move)) / (2 * step) for move in moves], axis=-1)
