"""Likelihood-based models for categorical and count data. A model is only a JAX log-likelihood."""

from jaxcat import datasets
from jaxcat.api import logliks, stream
from jaxcat.api.bootstrap import bootstrap, bootstrap_test
from jaxcat.api.categorical import multinomial, ordinal
from jaxcat.api.compare_links import compare_links
from jaxcat.api.comparing import anova
from jaxcat.api.components import information_components, principal_components
from jaxcat.api.estimators import least_squares, method_of_moments
from jaxcat.api.fit import Fit
from jaxcat.api.glm import glm
from jaxcat.api.loglinear import loglinear
from jaxcat.api.loglinear_logit import logit_to_loglinear
from jaxcat.api.loglinear_search import loglinear_models, loglinear_stepwise
from jaxcat.api.many import fit_many
from jaxcat.api.plain import fit
from jaxcat.api.rasch import rasch
from jaxcat.api.regression import Regression
from jaxcat.api.ridge import ridge
from jaxcat.api.study import cramer_rao, monte_carlo
from jaxcat.api.traced import information, lr_statistic, mle, score, score_statistic, wald_statistic
from jaxcat.engine.constraints import interval, ordered, positive
from jaxcat.engine.implicit import Solution
from jaxcat.engine.newton import Status
from jaxcat.errors import (
    AliasedWarning,
    BoundaryWarning,
    ConvergenceError,
    FitWarning,
    InfiniteEstimateWarning,
)
from jaxcat.inference.link_tests import link_test
from jaxcat.inference.results import TestResult
from jaxcat.models import links
from jaxcat.models.families import Family
from jaxcat.models.links import Link
from jaxcat.report import plot
from jaxcat.tables.table import Table

__all__ = [
    "AliasedWarning",
    "BoundaryWarning",
    "ConvergenceError",
    "Family",
    "Fit",
    "FitWarning",
    "InfiniteEstimateWarning",
    "Link",
    "Regression",
    "Solution",
    "Status",
    "Table",
    "TestResult",
    "anova",
    "bootstrap",
    "bootstrap_test",
    "compare_links",
    "cramer_rao",
    "datasets",
    "fit",
    "fit_many",
    "glm",
    "information",
    "information_components",
    "interval",
    "least_squares",
    "link_test",
    "links",
    "logit_to_loglinear",
    "logliks",
    "loglinear",
    "loglinear_models",
    "loglinear_stepwise",
    "lr_statistic",
    "method_of_moments",
    "mle",
    "monte_carlo",
    "multinomial",
    "ordered",
    "ordinal",
    "plot",
    "positive",
    "principal_components",
    "rasch",
    "ridge",
    "score",
    "score_statistic",
    "stream",
    "wald_statistic",
]
