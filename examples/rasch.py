"""Is a 12-item arithmetic test fair to second-language pupils, and whom does it measure well?

The answers are simulated: one word problem is harder by 1 logit for second-language pupils of equal ability.
"""

import numpy as np
import pandas as pd

import jaxcat as jc

rng = np.random.default_rng(7)
language = rng.choice(["first", "second"], 1200, p=[0.65, 0.35])
difficulty = pd.Series(np.linspace(-2, 1.5, 12), [f"q{j}" for j in range(1, 13)])
logit = (
    rng.normal(0.3, 1.1, (1200, 1))
    - difficulty.to_numpy()
    - np.outer(language == "second", difficulty.index == "q7")
)
answers = pd.DataFrame(rng.logistic(size=logit.shape) < logit, columns=difficulty.index, dtype=float)
answers = answers.mask(rng.random(answers.shape) < 0.03)

fit = jc.rasch(answers)
print(fit.summary(), fit.item_fit().round(2), sep="\n\n", end="\n\n")

# The mean squares look fine. But a fair test has the same difficulties in both groups.
before, by_item = fit.andersen_test(language), fit.item_wald_tests(language)
unfair = by_item["pvalue"].idxmin()
print(before, by_item.round(3).to_string(), sep="\n", end="\n\n")

fair = jc.rasch(answers.drop(columns=unfair))
after = fair.andersen_test(language)
print(f"Without {unfair}. {after}", fair.score_table("warm").round(2), sep="\n\n")

gap = by_item.loc[unfair, "difficulty[second]"] - by_item.loc[unfair, "difficulty[first]"]
information = fair.test_information()
print(
    f"\n{unfair} is {gap:.1f} logits harder in a second language (Andersen's p = {before.pvalue:.1g} with "
    f"it, {after.pvalue:.2f} without), so it should go. The rest measure best near ability "
    f"{information.idxmax():.1f}, with a standard error of {information.max() ** -0.5:.2f} and a reliability "
    f"of {fair.reliability('eap'):.2f}: enough to compare classes, and too little to place one pupil."
)
assert unfair == "q7" and abs(gap - 1) < 0.4 and before.pvalue < 0.05 < after.pvalue
