"""Small GLMs beside statsmodels, and the time of one read of a large design."""

from glm import SIZES, ours, statsmodels_call
from harness import Row, compare, record, seconds
from problems import OPTIONS, design, regression

from jaxcat.runtime.chunks import CHUNK, even_chunks, map_chunks


def one_read(x):
    return sum(map_chunks(lambda rows: x[rows].dot(x[0]).sum(), even_chunks(len(x), 4 * CHUNK)))


def rows():
    for model in OPTIONS:
        for n, p in [(200, 5), (10_000, 20)]:
            x, y = regression(model, n, p)
            peer = {"statsmodels": statsmodels_call(model, x, y)}
            yield compare(f"{model.title()}, {n:,} x {p}", ours(model, x, y), peer, 2, tolerance=1e-4)
    for n, p in SIZES:
        x = design(n, p)[0]
        yield Row(f"One read of X, {n:,} x {p}", seconds(lambda x=x: one_read(x), 0.2)[0])


if __name__ == "__main__":
    record("small", rows())
