"""Invent a link, check it, fit it, profile its shape, and simulate its test.

The idea: let the logistic curve approach 0 and 1 at different rates, by bending its argument,

    F(eta) = logistic(eta + bend * (sqrt(1 + eta^2) - 1)).

Far up the slope is 1 + bend and far down 1 - bend. With bend = 0 it is the logit.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxcat as jc


def bent_logcdf(eta, bend):
    return jax.nn.log_sigmoid(eta + bend * (jnp.hypot(1.0, eta) - 1))


print("1. Check the idea. Is it a distribution function for every bend?")
draft = jc.Link(logcdf=bent_logcdf, shape={"bend": 0.0}, name="draft")
print(draft.check(bend=1.5))

print("\nNo, so keep the bend between -1 and 1.")
bent = jc.Link(
    logcdf=bent_logcdf, shape={"bend": jc.interval(0.0, -1, 1)}, nested={"logit": {"bend": 0}}, name="bent"
)
print(bent.check(bend=0.9))

print("\n2. Fit it to simulated doses whose true link is cloglog, beside the standard links.")
rng = np.random.default_rng(1)
data = pd.DataFrame({"dose": np.linspace(-3, 1.5, 10), "n": 150})
data["dead"] = rng.binomial(data["n"], -np.expm1(-np.exp(data["dose"])))
fit = jc.glm("dead ~ dose", data, link=bent, trials="n")
print(fit.summary())
print(jc.compare_links("dead ~ dose", data, ["logit", "cloglog", bent], trials="n").round(2))
print(fit.link_test())

print("\n3. Profile the shape, and set the profile interval beside Wald's.")
print(fit.profile("link:bend", points=7).round(3).to_string(index=False))
for method in ("wald", "profile"):
    print(method, fit.conf_int(method=method, params="link:bend").to_numpy().round(3)[0])

print("\n4. How often does the test reject at 5%: when the logit is true, and when cloglog is?")
study = jc.link_power(fit, alternative="cloglog", n=200, seed=2)
print(study)
assert study.size < 0.1 < 0.5 < study.power
