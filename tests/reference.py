"""Expected values from R 4.2 and mpmath, and the data that they belong to. See `data/README.md`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

DATA = Path(__file__).parent / "data"


def load(name):
    return json.loads((DATA / name).read_text())


VALUES = load("values.json")
HARD_CASES = {case["id"]: case for case in load("hard_cases/cases.json")}


def read(name):
    return pd.read_csv(DATA / f"{name}.csv")


def numbers(value):
    """A reference entry as floats: a dict gives its values, and "Inf" is infinite."""
    return np.asarray(list(value.values()) if isinstance(value, dict) else value, float)


def close(actual, expected, rtol=1e-7, atol=0.0):
    np.testing.assert_allclose(np.asarray(actual, float), numbers(expected), rtol=rtol, atol=atol)


def same_test(result, expected, rtol=1e-7):
    close([result.statistic, result.df, result.pvalue], [expected[k] for k in ("statistic", "df", "p")], rtol)


def caesarean_groups():
    """The seven covariate patterns of the caesarean data, with `yes` infections among `n` births."""
    groups = pd.DataFrame(VALUES["caesarean"]["groups"])
    return groups.assign(n=groups["yes"] + groups["no"])


def writeup_data():
    """The data of `writeup.R`."""
    data = read("inference")
    return data.assign(
        h=np.where(data.site > 8, "v", "u"), rating=data.grade + (data["count"] > 5) + (data.zeros > 3)
    )
