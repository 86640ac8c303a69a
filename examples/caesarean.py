"""Do antibiotics prevent infection after a caesarean birth, and by how much?"""

import warnings

import jaxcat as jc

births = jc.datasets.caesarean().assign(infected=lambda d: d.infection != "none")
MAIN = "infected ~ not_planned + risk_factor + antibiotics"

# Antibiotics went mostly to mothers at risk, so a comparison must allow for that.
fit = jc.glm(MAIN, births, weights="count")
print(fit.summary(), fit.gof(), sep="\n\n")

# The main effects leave some misfit. One interaction removes it, though its estimate is infinite:
# none of the nine unplanned births without a risk factor was infected.
with warnings.catch_warnings(action="ignore", category=jc.InfiniteEstimateWarning):
    wider = jc.glm(f"{MAIN} + not_planned:risk_factor", births, weights="count")
print(f"\nWith the interaction\n{wider.lr_test(fit)}\n{wider.gof().test}")

# The conclusion, as risks and not as log odds.
print("\nRisk of infection if no mother, or every mother, had antibiotics")
print(wider.marginal_means({"antibiotics": [0, 1]}).round(3).to_string(index=False))
for name, model in [("main effects", fit), ("interaction", wider)]:
    ratio = model.marginal_contrasts("antibiotics", comparison="ratio").iloc[0]
    print(
        f"With the {name}, antibiotics multiply the risk by {ratio.estimate:.2f} "
        f"(95% interval {ratio.lower:.2f} to {ratio.upper:.2f})."
    )
    assert ratio.upper < 1
