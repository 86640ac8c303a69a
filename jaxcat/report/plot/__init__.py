"""`jc.plot`: each function draws on `ax`, or on a new figure, and returns it. They need matplotlib."""

from jaxcat.report.plot.counts import rootogram
from jaxcat.report.plot.curves import categories, curve, links
from jaxcat.report.plot.estimates import forest, profile
from jaxcat.report.plot.items import item_curves, person_item_map
from jaxcat.report.plot.paths import cross_validation, penalty_path
from jaxcat.report.plot.residuals import binned_residuals, diagnostics
from jaxcat.report.plot.tiles import mosaic

__all__ = [
    "binned_residuals",
    "categories",
    "cross_validation",
    "curve",
    "diagnostics",
    "forest",
    "item_curves",
    "links",
    "mosaic",
    "penalty_path",
    "person_item_map",
    "profile",
    "rootogram",
]
