"""Do older psychology students expect more of the job market, and is one slope enough to say so?"""

import pandas as pd

import jaxcat as jc

students = jc.datasets.job_expectations()
fit = jc.ordinal("expectation ~ log(age)", students, weights="count")
print(fit.summary())

# Most ages have a few students only, so the deviance has no chi-square law here. The grouped test has.
print(fit.gof())

# The alternative to proportional odds has a slope for each cut.
specific = jc.ordinal("expectation ~ log(age)", students, nominal=True, weights="count")
print(specific.summary())
for test in (specific.lr_test, specific.wald_test, specific.score_test):
    print(test(fit))

ages = pd.DataFrame({"age": [20, 25, 30]}, index=[20, 25, 30])
job = fit.predict(ages, interval=True).xs("immediate_job", axis=1, level=1)
print(job.round(2))
print(
    f"\nOne slope is enough (p = {fit.proportional_odds_test().pvalue:.2f}), and it is positive "
    f"(p = {fit.lr_test('`log(age)` = 0').pvalue:.3f}). The share who expect a job at once rises from "
    f"{job['estimate'][20]:.0%} at 20 to {job['estimate'][30]:.0%} at 30."
)
assert fit.proportional_odds_test().pvalue > 0.05 > fit.lr_test("`log(age)` = 0").pvalue
assert job["estimate"].is_monotonic_increasing
