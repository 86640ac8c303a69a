"""Do children who carry Streptococcus pyogenes have larger tonsils?"""

import pandas as pd

import jaxcat as jc

children = jc.datasets.tonsils()
fit = jc.ordinal("size ~ carrier", children, weights="count")
print(fit.summary())

# One odds ratio serves for both cuts only if the odds are proportional.
print(fit.proportional_odds_test())

# Tonsils reach a size by growing through the smaller ones, which is the story of the sequential model.
models = {
    "cumulative logit": fit,
    "cumulative cloglog": jc.ordinal("size ~ carrier", children, link="cloglog", weights="count"),
    "sequential logit": jc.ordinal("size ~ carrier", children, model="sequential", weights="count"),
    "adjacent logit": jc.ordinal("size ~ carrier", children, model="adjacent", weights="count"),
}
figures = {
    name: (model.params["carrier"], model.deviance, model.gof().pvalue) for name, model in models.items()
}
print(pd.DataFrame(figures, ["slope", "deviance", "p"]).T.round(3))

ratio = fit.odds_ratios(method="profile").loc["carrier"]
large = fit.predict({"carrier": [0, 1]})["greatly_enlarged"]
print(
    f"\nAll four models fit, and agree on the sign. A carrier's odds of larger tonsils are "
    f"{ratio.iloc[0]:.2f} times those of a non-carrier (95% interval {ratio['lower']:.2f} to "
    f"{ratio['upper']:.2f}): {large[1]:.0%} of carriers have the largest size, against {large[0]:.0%}."
)
assert all(slope > 0 and pvalue > 0.05 for slope, _, pvalue in figures.values())
assert ratio["lower"] > 1 and large[1] > large[0]
