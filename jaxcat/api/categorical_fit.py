"""The fits of multinomial and ordinal models."""

from dataclasses import dataclass, field

from jaxcat.api.categorical_layout import Layout
from jaxcat.api.fit import Fit
from jaxcat.frames.outcomes import Outcomes


@dataclass(eq=False, repr=False)
class CategoricalFit(Fit):
    layout: Layout = field(kw_only=True)
    outcomes: Outcomes = field(kw_only=True)


class OrdinalFit(CategoricalFit):
    pass
