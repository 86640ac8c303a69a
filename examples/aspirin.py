"""Does aspirin prevent heart attacks? 22,071 physicians took aspirin or a placebo, at random."""

import jaxcat as jc

table = jc.Table.from_counts(jc.datasets.aspirin())
print(table, table.risks(), sep="\n\n", end="\n\n")

# Three measures of one effect. The event is rare, so the odds ratio is close to the relative risk.
difference, relative = table.risk_difference(), table.relative_risk()
print(difference, relative, table.odds_ratio(), table.pearson_test(), table.fisher_exact(), sep="\n")

# Logistic regression has the log odds ratio as its slope.
groups = {"aspirin": [1, 0], "attacks": table.counts[:, 0], "n": table.counts.sum(axis=1)}
print(jc.glm("attacks ~ aspirin", groups, family="binomial", trials="n").summary())

print(
    f"\nAspirin cut the risk by {1 - relative.estimate:.0%} (95% interval {1 - relative.upper:.0%} to "
    f"{1 - relative.lower:.0%}): one heart attack fewer for every {-1 / difference.estimate:.0f} who took it."
)
assert relative.upper < 1 and difference.upper < 0
assert abs(table.odds_ratio().estimate / relative.estimate - 1) < 0.01
