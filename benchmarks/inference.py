"""Profile intervals, analysis of deviance and robust errors, beside R and statsmodels.

Each side starts from a fitted logit model, so only the inference is timed.
"""

import tempfile
from pathlib import Path

import numpy as np
import statsmodels.api as sm
from harness import compare, record, run_r

import jaxcat as jc

R_CALLS = {
    "profile": "t(suppressMessages(confint(m)))",
    "anova": "anova(m)$Deviance[-1]",
    "drop1": "drop1(m, test = 'LRT')$LRT[-1]",
    "robust": "sqrt(diag(sandwich::sandwich(m)))",
    "cluster": "sqrt(diag(sandwich::vcovCL(m, cluster = groups, type = 'HC0')))",
}


def simulated(n, p):
    rng = np.random.default_rng(n)
    x = rng.normal(size=(n, p)) + 0.5 * rng.normal(size=(n, 1))
    x[:, 0] = 1
    y = rng.random(n) < 1 / (1 + np.exp(-x @ rng.normal(size=p) / np.sqrt(p)))
    return y.astype(float), x, rng.integers(max(20, n // 50), size=n)


def in_r(y, x, groups, jobs):
    """For each job, R's seconds and its result."""
    calls = ", ".join(f"{job} = timed(function() {R_CALLS[job]})" for job in jobs)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "data"
        np.column_stack([groups, y, x[:, 1:]]).T.tofile(path)
        found = run_r(f"""
            d <- as.data.frame(matrix(readBin("{path.as_posix()}", "double", {x.size + len(y)}), {len(y)}))
            groups <- d$V1
            m <- glm(V2 ~ ., binomial, d[-1])
            invisible(lapply(c("MASS", "sandwich"), loadNamespace))
            timed <- function(f) {{
                times <- c()
                while (sum(times) < 0.3) {{
                    start <- Sys.time(); value <- f()
                    times <- c(times, as.numeric(Sys.time() - start, "secs"))
                }}
                list(median(times), as.vector(value))
            }}
            cat(jsonlite::toJSON(list({calls}), digits = 12, auto_unbox = TRUE))""")
    return {job: tuple(result) for job, result in found.items()}


def sandwich_errors(result, groups=None):
    """statsmodels' sandwich for a fitted model, with the factor that R uses for clusters."""
    if groups is None:
        return np.sqrt(np.diag(sm.stats.sandwich_covariance.cov_white_simple(result, use_correction=False)))
    count = len(np.unique(groups))
    covariance = sm.stats.sandwich_covariance.cov_cluster(result, groups, use_correction=False)
    return np.sqrt(np.diag(covariance) * count / (count - 1))


def at_size(n, p, jobs_in_r):
    y, x, groups = simulated(n, p)
    fit, peer = jc.glm(y, x), sm.Logit(y, x).fit(disp=False)
    r, size = in_r(y, x, groups, jobs_in_r), f"{n:,} x {p}"

    def beside(job):
        return {"R": r[job]} if job in r else {}

    # R interpolates its profiles, and stops its fits sooner.
    yield compare(
        f"Profile intervals, {size}",
        lambda: fit.conf_int(method="profile").to_numpy(),
        beside("profile"),
        10 if n == 10_000 else None,
        tolerance=1e-3,
    )
    yield compare(f"Terms in sequence, {size}", lambda: fit.anova().statistic[1:], beside("anova"))
    if "drop1" in r:
        yield compare(f"Dropping each term, {size}", lambda: fit.drop1().statistic[1:], beside("drop1"))
    for job, labels in {"robust": None, "cluster": groups}.items():
        yield compare(
            f"{'Robust' if labels is None else 'Cluster-robust'} errors, {size}",
            lambda labels=labels: fit.robust(labels).bse,
            beside(job) | {"statsmodels": lambda labels=labels: sandwich_errors(peer, labels)},
            tolerance=1e-4,
        )


def rows():
    yield from at_size(200, 5, R_CALLS)
    yield from at_size(10_000, 20, R_CALLS)
    yield from at_size(1_000_000, 5, ["anova", "robust"])


if __name__ == "__main__":
    record("inference", rows())
