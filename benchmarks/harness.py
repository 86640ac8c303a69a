"""Time whole calls of jaxcat and its peers in one run, and check that they agree."""

import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

RESULTS = Path(__file__).parent / "results"


def seconds(call, budget=0.5, most=200, compiles=True):
    """The median time of a warm call, the time of the first call, and the result.

    Unless it `compiles`, a call that takes several budgets is timed once: warming up is a small part of it.
    """
    times = []
    while len(times) < most and (len(times) < 2 or sum(times[1:]) < budget):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
        if times[0] > 3 * budget and not compiles:
            break
    return float(np.median(times[1:] or times)), times[0], result


def peer_seconds(call, budget=0.35, compiles=False):
    """A peer's better time of one BLAS thread and all, and its result. A slow peer gets all threads only."""
    warm, _, result = seconds(call, budget, compiles=compiles)
    if warm < 3 * budget and not compiles:
        with threadpool_limits(1, "blas"):
            warm = min(warm, seconds(call, budget)[0])
    return warm, result


def run_r(code):
    """Run R code that prints one JSON object, such as {"seconds": 1.2, "estimate": [...]}."""
    done = subprocess.run(["Rscript", "-"], input=code, text=True, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout[done.stdout.index("{") :])


def timed_in_r(frame, code):
    """The median seconds of R `code` on the numeric `frame`, which it knows as `d`, and the value."""
    with tempfile.TemporaryDirectory() as folder:
        frame.to_numpy(float).T.tofile(path := Path(folder) / "data")
        found = run_r(f"""
            d <- as.data.frame(matrix(readBin("{path.as_posix()}", "double", {frame.size}), {len(frame)}))
            names(d) <- strsplit("{" ".join(frame.columns)}", " ")[[1]]
            f <- function(d) {{ {code} }}
            invisible(suppressMessages(suppressWarnings(f(head(d, 1000)))))
            times <- c()
            while (sum(times) < 0.3) {{
                start <- Sys.time(); value <- f(d)
                times <- c(times, as.numeric(Sys.time() - start, "secs"))
            }}
            found <- list(seconds = median(times), value = as.vector(value))
            cat(jsonlite::toJSON(found, digits = 12, auto_unbox = TRUE))
        """)
    return found["seconds"], found["value"]


def run_python(code):
    """Run code in a fresh process; return what it prints, and the seconds that the process took."""
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", code], text=True, capture_output=True, check=True)
    return done.stdout, time.perf_counter() - start


@dataclass
class Row:
    """One line of the performance table. `gaps` are the peers' largest distances from our estimate."""

    work: str
    jaxcat: float
    first: float | None = None
    peers: dict[str, float] = field(default_factory=dict)
    gaps: dict[str, float] = field(default_factory=dict)
    target: float | None = None
    note: str = ""
    interface: str = ""

    def __str__(self):
        peers = ", ".join(
            f"{k} {v:.4g} s ({v / self.jaxcat:.1f}x, gap {self.gaps.get(k, 0):.0e})"
            for k, v in self.peers.items()
        )
        work = f"{self.work} {self.interface}".strip()
        return f"{work}: {self.jaxcat:.4g} s (first {self.first or 0:.3g}); {peers}. {self.note}"


def compare(work, ours, peers, target=None, note="", tolerance=1e-6, budget=0.5):
    """Time `ours` beside `peers`. Each is a call that returns the estimates, or a (seconds, estimates) pair.

    A peer whose estimates are further than `tolerance` from ours is named in the note.
    """
    warm, first, estimate = seconds(ours, budget)
    row = Row(work, warm, first, target=target, note=note)
    for name, peer in peers.items():
        compiles = any(word in name for word in ("glmax", "jit", "built-in"))
        row.peers[name], theirs = (
            peer_seconds(peer, compiles=compiles) if isinstance(peer, Callable) else peer
        )
        gap = np.abs(np.ravel(theirs) - np.ravel(estimate)) / np.maximum(np.abs(np.ravel(estimate)), 1)
        row.gaps[name] = float(gap.max())
        if not row.gaps[name] <= tolerance:
            row.note = f"{row.note} {name} differs by {row.gaps[name]:.0e}.".strip()
    return row


def machine():
    """The hardware, and the versions of the packages that this run has imported."""
    import jax

    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    device = "" if jax.default_backend() == "cpu" else f"{jax.devices()[0].device_kind} and "
    packages = {"jax": "jax", "numpy": "numpy", "sklearn": "scikit-learn"}
    packages |= {name: name for name in ("statsmodels", "glum", "glmax", "pyfixest", "rustystats")}
    packages |= {name: name for name in ("glmm", "gpboost", "mirt")}
    versions = ", ".join(
        f"{name} {version(name)}" for module, name in packages.items() if module in sys.modules
    )
    return f"{device}{os.cpu_count()} cores of {cpu}; Python {platform.python_version()}, {versions}."


def record(name, rows):
    """Print the rows as they come, and store them for the table in the docs."""
    kept = []
    for row in rows:
        print(row, flush=True)
        kept.append(asdict(row))
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{name}.json").write_text(json.dumps({"rows": kept, "machine": machine()}, indent=1))
