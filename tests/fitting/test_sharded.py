"""Sharded rows against the fit on one device. JAX fixes its devices at the start, hence subprocesses."""

import json
import socket
import subprocess
import sys

import numpy as np
import pytest
from fitting import sharded_program
from fitting.sharded_program import GRADE, WEIGHTS, N, X, Y, eager_fits, results

import jaxcat as jc


def run(*arguments):
    """Run a process for each list of arguments, and return what each reports."""
    command = [sys.executable, sharded_program.__file__]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([*command, *extra], **pipes) for extra in arguments]
    try:
        outputs = [process.communicate(timeout=400) for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert not any(process.returncode for process in processes), [errors for _, errors in outputs]
    return [json.loads(text[text.index('{"') :].splitlines()[0]) for text, _ in outputs]


def check(found, fit, order=slice(None)):
    np.testing.assert_allclose(found["estimate"], fit.params.to_numpy()[order], rtol=1e-7)
    np.testing.assert_allclose(
        found["cov"], fit.cov_params().to_numpy()[order][:, order], rtol=1e-5, atol=1e-11
    )
    assert found["loglik"] == pytest.approx(fit.llf, rel=1e-11)
    assert found["collectives"] == ["all-reduce"] and found["largest"] <= len(fit.params) ** 2


@pytest.fixture(scope="module")
def in_memory():
    fits = eager_fits(np.asarray)
    return fits["glm"].robust(), {name: results(fit, np.asarray) for name, fit in fits.items()}


def test_four_devices_exchange_only_sums_of_the_size_of_the_parameters(in_memory):
    (found,), (robust, wanted) = run([]), in_memory
    for name in ("glm", "multinomial"):
        np.testing.assert_allclose(found["eager"][name], wanted[name], rtol=1e-6, err_msg=name)
    np.testing.assert_allclose(found["eager"]["effects"], [robust.marginal_effects().se] * 2, rtol=1e-6)
    np.testing.assert_allclose(found["eager"]["survey"], jc.glm(Y, X, sampling_weights=WEIGHTS).bse)
    check(found["plain"], jc.glm(Y, X, weights=jc.frequencies(WEIGHTS)))
    check(found["ordinal"], jc.ordinal(GRADE, X[:, 1:], weights=jc.frequencies(WEIGHTS)), [2, 3, 0, 1])


def test_two_processes_that_each_hold_half_of_the_rows(in_memory):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    first, second = run([address, "0"], [address, "1"])
    fit = jc.glm(Y, X, weights=jc.frequencies(WEIGHTS))
    (robust, wanted), alone = in_memory, [each["eager"].pop("alone") for each in (first, second)]
    assert first == second
    for name in ("glm", "ordinal", "plain"):
        np.testing.assert_allclose(first["eager"][name], wanted[name], rtol=1e-6, err_msg=name)
    assert first["eager"]["largest message"] < X.nbytes / 10
    for own, start in zip(alone, (0, N // 2), strict=True):
        residuals = {str(row): value for row, value in robust.residuals("pearson")[start : start + 3].items()}
        assert own["residuals"] == pytest.approx(residuals)
    assert "robust (HC0)" in alone[0]["summary"] and "missing values: 1." in alone[0]["summary"]
    assert alone[0]["se"] == pytest.approx(robust.predict(np.ones((1, 4)), interval=True).se[0])
    check(first["built_in"], fit)
    shrinkage = (
        -fit.cov_params().to_numpy() @ fit.params.to_numpy()
    )  # the slope in a ridge's strength, at zero
    assert first["built_in"]["slope"] == pytest.approx(shrinkage[1], rel=1e-5)
