"""Likelihood-based models for categorical and count data. A model is only a JAX log-likelihood."""

from jaxcat import datasets as datasets
from jaxcat.api.categorical import multinomial as multinomial
from jaxcat.api.categorical import ordinal as ordinal
from jaxcat.api.fit import Fit as Fit
from jaxcat.api.glm import glm as glm
from jaxcat.api.loglinear import loglinear as loglinear
from jaxcat.api.loglinear_logit import logit_to_loglinear as logit_to_loglinear
from jaxcat.api.loglinear_search import loglinear_models as loglinear_models
from jaxcat.api.loglinear_search import loglinear_stepwise as loglinear_stepwise
from jaxcat.engine.constraints import interval as interval
from jaxcat.engine.constraints import ordered as ordered
from jaxcat.engine.constraints import positive as positive
from jaxcat.engine.implicit import Solution as Solution
from jaxcat.engine.newton import Status as Status
from jaxcat.errors import AliasedWarning as AliasedWarning
from jaxcat.errors import BoundaryWarning as BoundaryWarning
from jaxcat.errors import ConvergenceError as ConvergenceError
from jaxcat.errors import FitWarning as FitWarning
from jaxcat.errors import InfiniteEstimateWarning as InfiniteEstimateWarning
from jaxcat.inference.results import TestResult as TestResult
from jaxcat.models.families import Family as Family
from jaxcat.models.links import Link as Link
from jaxcat.tables.table import Table as Table
