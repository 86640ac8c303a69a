"""Are the rows and columns of a table independent, and if not, where? One case of each."""

import jaxcat as jc

print("Does the delay between a stimulus and its mask change which pattern is seen?")
patterns = jc.Table.from_counts(jc.datasets.soa_patterns())
print(patterns, patterns.pearson_test(), sep="\n")

# There were 70 trials at each delay, so the sampling is product-multinomial. G2 is the same either way.
same = jc.loglinear(patterns, ["soa_ms", "pattern"], fixed="soa_ms")
print(f"No sign of it: G2 = {same.g2:.2f} on {same.df_resid} df, p = {same.g2_test().pvalue:.2f}.\n")
assert same.g2_test().pvalue > 0.05

print("Is body type associated with psychiatric diagnosis?")
patients = jc.Table.from_counts(jc.datasets.body_type())
print(patients, patients.pearson_test(), sep="\n")

# Under independence, adjusted residuals are standard normal.
residuals = patients.residuals("adjusted")
print(residuals.round(1))
body, diagnosis = residuals.stack().idxmax()
print(
    f"In these records it is (Cramer's V = {patients.cramers_v():.2f}). The largest excess is of {body} "
    f"patients diagnosed {diagnosis}, {residuals.loc[body, diagnosis]:.0f} standard errors above chance."
)
assert patients.pearson_test().pvalue < 0.001 and residuals.loc[body, diagnosis] > 10
