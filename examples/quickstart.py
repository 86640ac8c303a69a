"""What raises the risk of infection after a caesarean birth, and does the link matter?"""

import jax.numpy as jnp

import jaxcat as jc

births = jc.datasets.caesarean()
births["infected"] = births["infection"] != "none"
formula = "infected ~ not_planned + risk_factor + antibiotics"

logit = jc.glm(formula, births, family="binomial", weights="count")
print(logit.summary())
print(logit.lr_test("antibiotics = 0"), end="\n\n")

# A link is one function. This one is log P(no infection) = -softplus(eta)^2.
link = jc.Link(logsf=lambda eta: -(jnp.logaddexp(0.0, eta) ** 2), name="squared softplus")
own = jc.glm(formula, births, family="binomial", link=link, weights="count")
print(own.summary(), end="\n\n")

for name, fit in {"logit": logit, link.name: own}.items():
    risks = fit.predict({"not_planned": [1, 1], "risk_factor": [1, 1], "antibiotics": [0, 1]})
    print(
        f"{name}: AIC {fit.aic:.2f}; antibiotics lower the highest risk from {risks[0]:.0%} to {risks[1]:.0%}"
    )
    assert risks[1] < risks[0] / 2

# The link hardly matters: the two models fit about equally well.
assert abs(own.aic - logit.aic) < 2
