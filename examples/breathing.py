"""Does smoking go with worse breathing tests, and does that depend on age?"""

import jaxcat as jc

workers = jc.datasets.breathing()
fits = {
    link: jc.ordinal("result ~ age * smoking", workers, link=link, weights="count")
    for link in ("logit", "cloglog", "loglog")
}
for link, fit in fits.items():
    print(f"{link:8} deviance {fit.deviance:.2f} on {fit.df_resid:g} df, AIC {fit.aic:.1f}")

# The proportional-hazards model is closest to the table.
fit = fits["cloglog"]
print(fit.summary())
print(fit.proportional_odds_table().round(3).to_string())
print(fit.anova().to_string())

# With an interaction the coefficients are hard to read, and probabilities are not.
young, old = workers["age"].cat.categories
changes = fit.marginal_contrasts("smoking", at={"age": [young, old]})
normal = changes[changes["category"] == "normal"].set_index(["age", "contrast"])
print(normal[["estimate", "lower", "upper"]].round(3))

loss = -100 * normal["estimate"].xs("current - never", level="contrast")
interaction = fit.drop1().loc["age:smoking", "pvalue"]
print(
    f"\nThe link with smoking depends on age (p = {interaction:.1g}). Current smokers test normal "
    f"{loss[old]:.0f} percentage points less often than those who never smoked among the older workers, "
    f"but only {loss[young]:.0f} points less often among the younger."
)
assert min(fits, key=lambda link: fits[link].deviance) == "cloglog"
assert interaction < 0.001 and loss[old] > 3 * loss[young] > 0
