"""The public results are still those of the last release."""

import json

import numpy as np
import pytest
from released.results import CASES, FILE, results

RELEASED = json.loads(FILE.read_text())


@pytest.mark.parametrize("name", CASES)
def test_results_are_as_released(name):
    found, released = results(name), dict(RELEASED[name])
    assert found.pop("names") == released.pop("names")
    for key, values in released.items():
        np.testing.assert_allclose(found[key], values, rtol=1e-6, atol=1e-9, err_msg=key)
