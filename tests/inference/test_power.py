"""Sample sizes at a genome-wide level, far in the tail of the F distribution, against R."""

import numpy as np

import jaxcat as jc


def test_a_tiny_alpha_with_an_estimated_dispersion():
    fit = jc.glm(np.array([1.02, -0.98] * 2), np.ones((4, 1)), "gaussian")
    # With s <- sd(c(1.02, -0.98, 1.02, -0.98)), the ceiling of
    # power.t.test(delta = 0.02, sd = s, sig.level = 5e-8, power = 0.8, type = "one.sample", strict = TRUE)$n
    assert fit.sample_size(np.ones((1, 1)), power=0.8, alpha=5e-8) == 132_019
