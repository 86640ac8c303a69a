"""The 2PL and graded models with standard errors beside Python's mirt, and the memory of a large fit."""

import numpy as np
from harness import Row, compare, record, run_python, seconds

import jaxcat as jc

# With its default of 21 nodes mirt is not near the maximum. These settings bring it within 1e-3.
ACCURATE = {"n_quadpts": 81, "tol": 1e-6, "max_iter": 2000}
LARGE = """
import resource, time
import numpy as np
import jaxcat as jc

rng, y = np.random.default_rng(0), np.empty(({persons}, 50), np.int8)
ability = rng.normal(size=len(y))
for j, (slope, intercept) in enumerate(zip(rng.uniform(0.8, 2, 50), rng.normal(size=50))):
    y[:, j] = rng.logistic(size=len(y)) < slope * ability + intercept
jc.irt(y[:1000])
before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
jc.irt(y).bse
print(time.perf_counter() - start, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1e6)
"""


def simulated(persons, items, categories):
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(persons, 1)) * rng.uniform(0.8, 2, items) + rng.logistic(size=(persons, items))
    cuts = rng.normal(0, 0.7, (items, 1)) + 1.1 * (np.arange(1, categories) - categories / 2)
    return (latent[:, :, None] > cuts).sum(axis=2)


def ours(responses, model):
    fit = jc.irt(responses, model)
    return np.r_[fit.params.filter(like="slope"), fit.bse.filter(like="slope")]


def theirs(responses, model, **settings):
    from mirt import fit_mirt

    fit = fit_mirt(responses, model, **settings)
    return np.r_[
        fit.model.parameters["discrimination"].ravel(), fit.standard_errors["discrimination"].ravel()
    ]


def beside_mirt(work, responses, model, name):
    peers = {"mirt": lambda: theirs(responses, name, **ACCURATE)}
    row = compare(work, lambda: ours(responses, model), peers, 3, tolerance=1e-3)
    time, _, rough = seconds(lambda: theirs(responses, name), compiles=False)
    gap = np.abs(rough - ours(responses, model)).max()
    row.note = (
        f"At its defaults mirt takes {time:.2g} s, and is {gap:.1g} from the maximum. {row.note}".strip()
    )
    return row


def large(persons):
    time, gigabytes = map(float, run_python(LARGE.format(persons=persons))[0].split())
    return Row(f"2PL, {persons:,} x 50", time, note=f"{gigabytes:.2f} GB beyond the data, of 2 allowed.")


def rows():
    yield beside_mirt("2PL, 20,000 x 40", simulated(20_000, 40, 2), "2pl", "2PL")
    yield beside_mirt("Graded, 20,000 x 20 x 5", simulated(20_000, 20, 5), "graded", "GRM")
    yield large(1_000_000)


if __name__ == "__main__":
    record("irt", rows())
