"""`jc.plot`: each function draws on `ax`, or on a new figure, and returns it. They need matplotlib."""

from jaxcat.report.plot.counts import rootogram
from jaxcat.report.plot.curves import categories, curve
from jaxcat.report.plot.forests import forest
from jaxcat.report.plot.groups import caterpillar
from jaxcat.report.plot.items import category_curves, item_curves, person_item_map
from jaxcat.report.plot.latent import links
from jaxcat.report.plot.paths import cross_validation, penalty_path
from jaxcat.report.plot.probabilities import calibration, roc
from jaxcat.report.plot.profiles import profile
from jaxcat.report.plot.residuals import binned_residuals, diagnostics
from jaxcat.report.plot.smooths import smooths
from jaxcat.report.plot.tiles import mosaic

__all__ = [
    "binned_residuals",
    "calibration",
    "categories",
    "category_curves",
    "caterpillar",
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
    "roc",
    "rootogram",
    "smooths",
]
