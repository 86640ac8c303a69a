"""Do TNF and interferon act on cell differentiation independently, or does one change the other's effect?"""

import jaxcat as jc

cells = jc.datasets.cell_differentiation()
FORMULA, NONE = "count ~ tnf * ifn", "`tnf:ifn` = 0"

poisson = jc.glm(FORMULA, cells, family="poisson")
print(poisson.summary(), poisson.overdispersion_test(), sep="\n\n")

# The counts stray far more than the Poisson law allows, so its tests overstate the evidence.
quasi = jc.glm(FORMULA, cells, family="quasipoisson")
print(f"\nThe variance is {quasi.dispersion:.1f} times the mean. Tests of no interaction:")
print(f"Poisson        {poisson.lr_test(NONE)}\nQuasi-Poisson  {quasi.lr_test(NONE)}")

# Much of that spread is a wrong mean: the doses span two orders of magnitude, and their effect levels off.
print("\nThe rows that weigh most on the fit")
checks = cells.assign(residual=quasi.residuals("deviance", standardized=True), cook=quasi.cooks_distance)
print(checks.nlargest(3, "cook").round(2).to_string(index=False))

additive = jc.glm("count ~ log1p(tnf) + log1p(ifn)", cells, family="quasipoisson")
logged = jc.glm("count ~ log1p(tnf) * log1p(ifn)", cells, family="quasipoisson")
print(f"\nWith log doses the deviance falls from {quasi.deviance:.0f} to {logged.deviance:.0f}.")
print(logged.lr_test(additive))

print("\nHow a TNF dose of 100 multiplies the count, without and with interferon")
ratios = logged.marginal_contrasts("tnf", [0, 100], at={"ifn": [0, 100]}, comparison="ratio")
print(ratios[["ifn", "estimate", "lower", "upper"]].round(1).to_string(index=False))

# TNF raises the count at either dose of interferon. With log doses, an interaction is not established.
assert quasi.dispersion > 5 and logged.deviance < quasi.deviance / 2
assert (ratios["lower"] > 1).all()
assert logged.lr_test(additive).pvalue > 0.05
