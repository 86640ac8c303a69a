"""Small random problems with the awkward features of real data, and their likelihoods in plain NumPy.

Nothing here uses jaxcat, so it can judge between jaxcat and R.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd
from scipy import optimize, special, stats

MODELS = {
    "binomial": ("logit", "probit", "cloglog", "loglog", "cauchit", "log", "identity"),
    "poisson": ("log", "identity"),
    "negative_binomial": ("log",),
    "gaussian": ("identity", "log"),
    "gamma": ("inverse", "log"),
    "inverse_gaussian": ("inverse_squared",),
    "multinomial": ("logit",),
    "cumulative": ("logit", "probit"),
    "sequential": ("logit",),
    "adjacent": ("logit",),
    "loglinear": ("log",),
}
KINDS = [(model, link) for model, links in MODELS.items() for link in links]
CATEGORICAL = ("multinomial", "cumulative", "sequential", "adjacent")
CONTINUOUS = ("gaussian", "gamma", "inverse_gaussian")
MEANS = {
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda eta: -np.expm1(-np.exp(eta)),
    "loglog": lambda eta: np.exp(-np.exp(-eta)),
    "cauchit": lambda eta: np.arctan2(1, -eta) / np.pi,
    "log": np.exp,
    "identity": lambda eta: eta,
    "inverse": lambda eta: 1 / eta,
    "inverse_squared": lambda eta: eta**-0.5,
}
LEVELS = 3


def probabilities(model, link, cuts):
    """Of each category, from the cuts; in a multinomial model, from the logits."""
    zeros = np.zeros((len(cuts), 1))
    if model == "cumulative":
        return np.diff(np.hstack([zeros, MEANS[link](cuts), zeros + 1]))
    if model == "sequential":
        reached = np.hstack([zeros + 1, np.cumprod(MEANS[link](-cuts), axis=1)])
        return reached * np.hstack([MEANS[link](cuts), zeros + 1])
    return special.softmax(np.hstack([zeros, cuts if model == "multinomial" else -cuts.cumsum(1)]), axis=1)


def respond(rng, model, link, signal, trials=1, level=0.0):
    """Responses whose predictor rises with `signal`."""
    if model in CATEGORICAL:
        cuts = np.outer(signal, [0.5, 1]) if model == "multinomial" else [-0.6, 0.6] - signal[:, None]
        return (rng.random((len(signal), 1)) > probabilities(model, link, cuts).cumsum(1)[:, :-1]).sum(1)
    if model == "binomial":
        return rng.binomial(trials, MEANS["logit" if link in ("log", "identity") else link](signal))
    mean = np.exp(level + signal / 2)
    if model in CONTINUOUS:
        return rng.gamma(5, mean / 5)
    return rng.poisson(rng.gamma(2, mean / 2) if model == "negative_binomial" else mean)


@dataclass
class Problem:
    seed: int
    model: str
    link: str
    terms: str
    data: pd.DataFrame

    @classmethod
    def draw(cls, seed):
        rng, (model, link) = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
        if model == "loglinear":
            data = pd.DataFrame(product("pq", "rs", "tuv"), columns=list("abc"))
            y = rng.poisson(np.exp(rng.normal(rng.choice([0, 0.5, 3]), 1, len(data)))) + (data.index == 0)
            terms = rng.choice(["a + b + c", "a*b + c", "a*c + b*c", "a*b + a*c + b*c"])
            return cls(seed, model, link, str(terms), data.assign(y=y, w=1, off=0.0))
        n, coin = int(rng.choice([12, 20, 40, 120])), lambda chance: rng.random() < chance
        x, z = rng.normal(size=n), rng.integers(0, 4, n) * 1.0
        x = x.round() if coin(0.3) else x  # ties make for quasi-complete separation
        g = np.append([0, 1, 2], rng.choice(3, n - 3, p=[0.5, 0.4, 0.1]))
        signal = rng.choice([0.5, 1, 2.5]) * (0.7 * x + 0.3 * (z - 1.5) + rng.normal(0, 0.6, 3)[g])
        trials = rng.integers(1, 9, n) if coin(0.4) else np.ones(n, int)
        y = respond(rng, model, link, signal, trials, rng.choice([-1, 0.5, 3])).astype(float)
        y[:3] = rng.permutation(3) if model in CATEGORICAL else np.where(y[:3].any(), y[:3], [1, 0, 0])
        y *= 10.0 ** rng.integers(-6, 7) if model in CONTINUOUS and coin(0.3) else 1
        w = np.append([1, 2, 1], rng.integers(0, 4, n - 3)) if coin(0.4) else np.ones(n, int)
        shifts = model != "multinomial" and link not in ("identity", "inverse", "inverse_squared")
        off = rng.normal(0, 0.3, n) * (shifts and coin(0.3))
        terms = rng.choice(["x", "g", "x + g", "x + z + g", "z*g", "x + z + both + g"])
        if "both" not in terms and coin(0.4):
            x = [x * 1e-7, x * 1e8, 1.7e9 + 86400 * x, 2000 + x][rng.integers(4)]
        data = pd.DataFrame({"y": y, "x": x, "z": z, "both": x - 2 * z, "g": np.array(list("abc"))[g]})
        if coin(0.25):
            data.loc[rng.integers(3, n, 2), next(v for v in "xzg" if v in terms)] = None
        return cls(seed, model, link, str(terms), data.assign(n=trials, w=w, off=off))

    @cached_property
    def rows(self):
        used = self.data.dropna().query("w > 0")
        return {name: used[name].to_numpy() for name in used}

    @cached_property
    def full_design(self):
        """The columns in R's order."""
        columns, rows = [np.ones(len(self.rows["y"]))], self.rows

        def coded(name):
            if name not in "abcg" or name == "both":
                return [rows[name]]
            first, *_, last = levels = np.unique(rows[name])
            if name == "g":
                return [1.0 * (rows[name] == level) for level in levels if level != first]
            return [1.0 * (rows[name] == level) - (rows[name] == last) for level in levels[:-1]]

        terms = [term.split("*") for term in self.terms.split(" + ")]
        for name in dict.fromkeys(name for term in terms for name in term):
            columns += coded(name)
        for first, second in (term for term in terms if len(term) == 2):
            columns += [a * b for b in coded(second) for a in coded(first)]
        return np.column_stack(columns)

    @cached_property
    def kept(self):
        """Which columns are no combination of earlier ones."""
        x = self.full_design
        x = np.column_stack([x[:, 0], (x - x.mean(0))[:, 1:] / np.where(x.std(0) > 0, x.std(0), 1)[1:]])
        return np.diff([0] + [np.linalg.matrix_rank(x[:, : j + 1], 1e-9) for j in range(x.shape[1])]) > 0

    @cached_property
    def design(self):
        """Rows by predictors by parameters."""
        x, eye = self.full_design[:, self.kept], np.eye(LEVELS - 1)
        if self.model == "multinomial":
            return np.stack([np.kron(unit, x) for unit in eye], axis=1)
        if self.model in CATEGORICAL:
            return np.stack([np.hstack([x[:, :1] * unit, -x[:, 1:]]) for unit in eye], axis=1)
        return x[:, None]

    @cached_property
    def whitening(self):
        """The matrix that takes coordinates with an orthonormal design to the parameters."""
        return np.linalg.inv(np.linalg.qr(self.design.reshape(-1, self.design.shape[2]), mode="r"))

    def loglik(self, beta, theta=np.inf):
        """With all constants; for a family with a dispersion, minus half the deviance."""
        y, off, model = self.rows["y"], self.rows["off"], self.model
        if model in CATEGORICAL:
            chances = probabilities(model, self.link, self.design @ beta - off[:, None])
            return self._total(np.log(chances[np.arange(len(y)), y.astype(int)]))
        eta = self.design[:, 0] @ beta + off
        mu = MEANS[self.link](eta)
        if model in CONTINUOUS:
            if model == "gamma":
                return self._total(np.where(mu > 0, np.log(y / mu) - (y - mu) / mu, np.nan))
            return self._total(-((y - mu) ** 2) / (1 if model == "gaussian" else y * mu**2) / 2)
        top = 1 if model == "binomial" else np.inf
        mu = np.where((mu > -1e-9) & (mu < top + 1e-9), mu.clip(0, top), np.nan)  # rounding at an edge
        if model == "binomial":
            n, other = self.rows["n"], {"cloglog": "loglog", "loglog": "cloglog"}.get(self.link, self.link)
            rest = 1 - mu if self.link in ("log", "identity") else MEANS[other](-eta)
            return self._total(np.log(special.comb(n, y)) + special.xlogy(y, mu) + special.xlogy(n - y, rest))
        if theta < 1e7:
            return self._total(stats.nbinom.logpmf(y, theta, theta / (theta + mu)))
        return self._total(special.xlogy(y, mu) - mu - special.gammaln(y + 1))

    def _total(self, values):
        return np.nan_to_num(values @ self.rows["w"], nan=-np.inf, neginf=-np.inf)

    @cached_property
    def margins(self):
        """A direction loses no likelihood, however far it is followed, if it lowers none of these."""
        y, design, model = self.rows["y"], self.design, self.model
        if model in ("multinomial", "adjacent"):
            logits = design if model == "multinomial" else -design.cumsum(1)
            logits = np.pad(logits, [(0, 0), (1, 0), (0, 0)])
            return (logits[np.arange(len(y)), y.astype(int)][:, None] - logits).reshape(-1, design.shape[2])
        if model in CATEGORICAL:
            above = y[:, None] - np.arange(LEVELS - 1)
            return np.vstack(
                [design[above == 0], -design[above == 1 if model == "cumulative" else above > 0]]
            )
        x = design[:, 0]
        if model in CONTINUOUS or self.link == "identity":
            return np.vstack([x, -x])
        return np.vstack([x[y > 0], -x if self.link == "log" else -x[y < self.rows["n"]]])

    def _reach(self, gain):
        """Whether some such direction raises `gain @ beta`."""
        gain, margins = gain @ self.whitening, self.margins @ self.whitening
        gain = gain / max(np.linalg.norm(gain), 1e-300)
        return optimize.linprog(-gain, -margins.round(12), np.zeros(len(margins)), bounds=(-1, 1)).fun < -1e-9

    @cached_property
    def limits(self):
        """For each parameter: 0 if its estimate is finite, an infinity, or NaN if it can run either way."""
        size = self.design.shape[2]
        if not self._reach(self.margins.sum(0) if self.model not in CONTINUOUS else np.zeros(size)):
            return np.zeros(size)
        up, down = np.array([[self._reach(sign * unit) for unit in np.eye(size)] for sign in (1, -1)])
        return np.select([up & down, up, down], [np.nan, np.inf, -np.inf], 0.0)

    def observed_errors(self, beta):
        """Standard errors from second differences of `loglik`."""
        steps, f = 3e-3 * self.whitening.T, self.loglik
        bends = [
            [f(beta + a - b) + f(beta - a + b) - f(beta + a + b) - f(beta - a - b) for a in steps]
            for b in steps
        ]
        return np.sqrt((steps.T @ np.linalg.inv(np.array(bends) / 4) @ steps).diagonal())

    def best_near(self, beta, theta):
        """The highest `loglik` that a search without derivatives finds from `beta`."""
        free = int(self.model == "negative_binomial")

        def loss(u):
            shape = min(theta, 1e5) * np.exp(u[-1]) if free else theta
            return -self.loglik(beta + self.whitening @ u[: len(beta)], shape)

        start = np.zeros(len(beta) + free)
        step = 1e-3 * np.abs(self.design @ beta).mean()
        options = {"initial_simplex": np.vstack([start, step * np.eye(len(start))]), "maxfev": 300}
        return -optimize.minimize(loss, start, method="Nelder-Mead", options=options | {"xatol": 0}).fun
