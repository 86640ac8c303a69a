"""Did the defendant's race bear on the death penalty? 326 murder verdicts in Florida (Radelet, 1981)."""

import jaxcat as jc

table = jc.Table.from_counts(jc.datasets.death_penalty())
print(table, end="\n\n")

# Overall, white defendants were sentenced to death more often. For either race of victim, less often.
print(table.simpson("defendant", "penalty", correction=0.5), end="\n\n")

models = jc.loglinear_models(table, sampling="multinomial")
print(models.round(3).to_string(), end="\n\n")

best = jc.loglinear(table, models.index[0], sampling="multinomial")
print(best.summary(), best.collapsibility(), sep="\n\n", end="\n\n")

# The same model, read as a logistic regression of the penalty.
print(best.to_logit("penalty").summary())

ratio = best.odds_ratios("victim", "penalty").iloc[0]
print(
    f"\nThe data agree with {best.meaning} (p = {best.g2_test().pvalue:.2f}).\nThe odds of a death sentence "
    f"were {ratio['estimate']:.1f} times as high if the victim was white (95% interval "
    f"{ratio['lower']:.1f} to {ratio['upper']:.1f}).\n"
    "Summing over the victim's race hides that, and reverses the defendant's effect."
)
assert best.meaning == "conditional independence of defendant and penalty, given victim"
assert best.g2_test().pvalue > 0.05 and ratio["lower"] > 1
assert table.simpson("defendant", "penalty").paradox
