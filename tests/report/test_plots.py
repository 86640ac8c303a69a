"""What the plots draw, against R's values and closed forms."""

import io
import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from matplotlib.text import Text
from reference import VALUES, caesarean_groups, close, numbers, read
from scipy import special, stats

import jaxcat as jc

matplotlib.use("Agg")
LOGIT = VALUES["caesarean"]["logit"]
BROKEN = r"$\oops{$"  # as mathtext it cannot be drawn


@pytest.fixture(autouse=True)
def drawn_and_closed():
    yield
    try:
        for number in plt.get_fignums():
            plt.figure(number).savefig(io.BytesIO(), format="png", dpi=30)
    finally:
        plt.close("all")


@pytest.fixture(scope="module")
def births():
    return jc.glm("yes ~ not_planned + risk_factor + antibiotics", caesarean_groups(), trials="n")


def texts(ax):
    ax.figure.canvas.draw()
    return [text.get_text() for text in ax.figure.findobj(Text) if text.get_visible()]


def test_links_and_densities():
    cdf, density = jc.plot.links({BROKEN: "logit", "_normal": "probit"})
    for panel, method in ((cdf, "cdf"), (density, "pdf")):
        for line, law in zip(panel.lines, (stats.logistic, stats.norm), strict=True):
            close(line.get_ydata(), getattr(law, method)(line.get_xdata()))
    assert {BROKEN, "_normal"} <= set(texts(cdf))
    x, y = jc.plot.links("logit", kind="cdf", standardized=True).lines[0].get_data()
    close(y, special.expit(x * np.log(3) / special.ndtri(0.75)), 1e-3)


def test_curve_with_band_over_the_proportions():
    frame = pd.DataFrame({"x": [0.0, 2.0, np.nan], "y": [10, 45, 1], "n": [40, 60, 2]})
    ax = plt.subplots()[1]
    assert jc.plot.curve(jc.glm("y ~ x", frame, trials="n"), ax=ax) is ax
    x, y = ax.lines[0].get_data()
    close(y, special.expit(np.log(3) * (x - 1)))
    band, circles = ax.collections
    close(circles.get_offsets(), [[0, 0.25], [2, 0.75]])
    close(
        band.get_paths()[0].vertices[:, 1].min(),
        special.expit(-np.log(3) - 1.959964 * (1 / 10 + 1 / 30) ** 0.5),
        1e-6,
    )


def test_factors_and_their_text():
    frame = pd.DataFrame(
        {"g": [BROKEN, "b"] * 2, "h": ["_u", "_u", BROKEN, BROKEN], "y": [1, 2, 3, 4], "n": 5}
    )
    fit = jc.glm("y ~ g * h", frame, trials="n")
    ax = jc.plot.curve(fit, "g", by="h")
    close([line.get_ydata() for line in ax.lines], [[0.6, 0.8], [0.2, 0.4]])
    close([points.get_offsets()[:, 1] for points in ax.collections[1::2]], [[0.6, 0.8], [0.2, 0.4]])
    assert texts(ax).count(BROKEN) == 2 and "_u" in texts(ax)


def test_categories():
    frame = pd.DataFrame({"x": [0] * 3 + [1] * 3, "y": [1, 2, 3] * 2, "w": [2, 1, 1, 1, 1, 2]})
    fit = jc.ordinal("y ~ x", frame, weights="w")  # proportional odds hold exactly
    ax, shares = jc.plot.categories(fit), [[0.5, 0.25], [0.25, 0.25], [0.25, 0.5]]
    close([line.get_ydata()[[0, -1]] for line in ax.lines], shares)
    close([points.get_offsets()[:, 1] for points in ax.collections[1::2]], shares)
    close(jc.plot.categories(fit, stacked=True).collections[-1].get_paths()[0].vertices[:, 1].max(), 1)


def test_categories_by_one_variable_and_at_others():
    cells = {
        "x": np.repeat([0, 1], 12),
        "g": np.tile(np.repeat(["a", "b"], 6), 2),
        "h": [0, 0, 0, 1, 1, 1] * 4,
    }
    frame = pd.DataFrame(cells | {"y": [1, 2, 3] * 8})
    cumulative = special.expit(np.log(3) * (frame["y"] - 1 - frame["x"] + (frame["g"] == "b") - frame["h"]))
    cumulative = np.where(frame["y"] == 3, 1, cumulative).reshape(8, 3)
    shares = np.diff(cumulative, prepend=0).reshape(2, 2, 2, 3)
    fit = jc.ordinal("y ~ x + g + h", frame, weights=jc.frequencies(shares.ravel()))
    axes = jc.plot.categories(fit, by="g", at={"h": 1})
    assert [ax.get_title() for ax in axes] == ["h = 1, g = a", "h = 1, g = b"]
    for k, ax in enumerate(axes):
        close([line.get_ydata()[[0, -1]] for line in ax.lines], shares[:, k, 1].T)
        close([points.get_offsets()[:, 1] for points in ax.collections[1::2]], shares[:, k, 1].T)
    between = jc.plot.categories(fit, "g", by="x", at={"x": [0.5]})
    assert not len(between.collections[1].get_offsets())
    with pytest.raises(ValueError, match="add by='h'"):
        jc.plot.categories(fit, "x", at={"h": [0, 1]})
    with pytest.raises(ValueError, match="on the horizontal axis"):
        jc.plot.categories(fit, "x", by="x")


def labels_of(ax):
    return [text.get_text() for text in ax.get_yticklabels()]


def test_forest_of_several_fits_with_their_reference_levels():
    frame = pd.DataFrame({"g": list("abc") * 2, "x": [0] * 3 + [1] * 3, "y": [1, 2, 4, 2, 3, 3], "n": 5})
    fits = {
        "crude": jc.glm("y ~ g", frame, trials="n"),
        BROKEN: jc.glm("y ~ x * C(g, Treatment('b'))", frame, trials="n"),
    }
    ax = jc.plot.forest(fits, ratios=True, labels={"x": "Sex", "g[T.c]": "last"})
    products = [f"Sex \N{MULTIPLICATION SIGN} g: {level}" for level in "ac"]
    assert labels_of(ax) == ["g: a", "g: b", "last", "Sex", *products] and BROKEN in texts(ax)
    (crude, crude_reference), (full, full_reference) = ax.lines[0:4:3], ax.lines[4:8:3]
    close(crude.get_xdata(), [7 / 3, 49 / 9])
    close(full.get_xdata()[:3], [9 / 4, 3 / 8, 6])
    assert [np.round(line.get_ydata()).tolist() for line in (crude_reference, full_reference)] == [[0], [1]]
    assert labels_of(jc.plot.forest(list(fits.values()), ["g", "x"])) == [
        "g: a (reference)",
        "g: b",
        "g: c",
        "x",
    ]


def test_forest_has_a_heading_for_each_category():
    fit = jc.multinomial("result ~ age", jc.datasets.breathing(), weights="count")
    first, second = jc.datasets.breathing()["age"].cat.categories
    rows = [f"age: {first} (reference)", f"age: {second}"]
    assert labels_of(jc.plot.forest(fit)) == [fit.levels[1], *rows, fit.levels[2], *rows]


def area(chance, events, others):
    """By Mann and Whitney's statistic on single cases."""
    test = stats.mannwhitneyu(np.repeat(chance, events), np.repeat(chance, others))
    return test.statistic / np.sum(events) / np.sum(others)


def test_roc_and_calibration(births):
    groups = caesarean_groups()
    design = np.column_stack([np.ones(7), groups[["not_planned", "risk_factor", "antibiotics"]]])
    chance = special.expit(design @ numbers(LOGIT["coef"]))
    ax = jc.plot.roc(births)
    false, true = ax.lines[1].get_data()
    close(np.trapezoid(true, false), expected := area(chance, groups["yes"], groups["no"]))
    assert f"AUC {expected:.3f}" in texts(ax)

    ax, order = jc.plot.calibration(births), np.argsort(chance)
    close(ax.lines[1].get_xydata(), np.column_stack([chance, groups["yes"] / groups["n"]])[order], 1e-6)
    wilson = [
        stats.binomtest(*pair).proportion_ci(method="wilson") for pair in groups[["yes", "n"]].to_numpy()
    ]
    close(np.array(ax.collections[0].get_segments())[..., 1], np.array(wilson)[order], atol=1e-12)

    new = groups.assign(yes=groups["no"]).astype(float)
    new.loc[0, "yes"] = np.nan
    false, true = jc.plot.roc(births, new).lines[1].get_data()
    close(np.trapezoid(true, false), area(chance[1:], groups["no"][1:], groups["yes"][1:]))


def test_roc_of_text_and_of_categories_in_other_rows():
    tonsils = jc.datasets.tonsils().assign(
        big=lambda frame: np.where(frame["size"].cat.codes == 2, "Yes", "no")
    )
    fits = [
        jc.glm("big ~ carrier", tonsils, weights="count"),
        jc.ordinal("size ~ carrier", tonsils, weights="count"),
    ]
    counts = jc.Table.from_counts(tonsils, axes=["carrier", "size"]).counts.astype(int)
    expected = area([0, 1], counts[:, 2], counts[:, :2].sum(axis=1))
    for new in (None, tonsils[::-1].astype({"size": str})):
        lines = jc.plot.roc(fits, new).lines
        close([np.trapezoid(*lines[k].get_data()[::-1]) for k in (1, 4)], [expected] * 2)
    with pytest.raises(ValueError, match="never saw"):
        jc.plot.calibration(fits[0], tonsils.assign(big="maybe"))
    with pytest.raises(TypeError, match="binomial, ordinal or multinomial"):
        jc.plot.roc(jc.glm("count ~ carrier", tonsils, "poisson"))


def test_legends_lie_beside_the_data_and_inside_the_figure(births):
    for axes in (jc.plot.curve(births, by="antibiotics"), jc.plot.links(), jc.plot.roc(births)):
        figure = np.ravel(axes)[0].figure
        figure.canvas.draw()
        (box,) = (ax.get_legend().get_window_extent() for ax in np.ravel(axes) if ax.get_legend())
        assert max(ax.get_window_extent().x1 for ax in np.ravel(axes)) < box.x0 and box.x1 < figure.bbox.x1


def test_forest(births):
    ax, slopes = jc.plot.forest(births, ratios=True), numbers(LOGIT["coef"])[1:]
    close(ax.lines[0].get_xdata(), np.exp(slopes))
    reach = special.ndtri(0.975) * np.outer(numbers(LOGIT["se"])[1:], [-1, 1])
    close(np.array(ax.collections[0].get_segments())[..., 0], np.exp(slopes[:, None] + reach))
    assert ax.get_xscale() == "log"


def test_forest_marks_an_infinite_estimate():
    with pytest.warns(jc.InfiniteEstimateWarning):
        fit = jc.glm("y ~ g", pd.DataFrame({"g": list("abc"), "y": [2, 0, 3], "n": 5}), trials="n")
    points, left, right = jc.plot.forest(fit).lines[:3]
    close(points.get_xdata(), [np.nan, np.log(9 / 4)])
    assert list(left.get_ydata()) == [1] and not len(right.get_ydata())


def test_profile_of_a_proportion(births):
    x, y = jc.plot.profile(jc.glm([3], [[1]], trials=[10])).lines[0].get_data()
    close(y, 2 * (stats.binom.logpmf(3, 10, 0.3) - stats.binom.logpmf(3, 10, special.expit(x))), 1e-6, 1e-9)
    ax = plt.subplots()[1]
    assert jc.plot.profile(births, ["antibiotics", "risk_factor"], ax=ax) is ax and len(ax.child_axes) == 2


def test_diagnostics():
    fit = jc.glm([1.0, 2, 6], np.ones((3, 1)), "gaussian")
    fitted, qq, scale, leverage = (ax.lines[0].get_data() for ax in jc.plot.diagnostics(fit).ravel())
    r = np.array([-2, -1, 3]) / np.sqrt(7 * 2 / 3)
    close([fitted, qq], [[[3] * 3, r], [special.ndtri([1 / 6, 1 / 2, 5 / 6]), r]], atol=1e-12)
    close([scale[1], leverage[0]], [np.abs(r) ** 0.5, [1 / 3] * 3])


def test_binned_residuals():
    fit = jc.glm([1, 1, 1, 0, 1, 0, 0, 0], np.ones((8, 1)))
    ax = jc.plot.binned_residuals(fit, 2, x=np.arange(8))
    close(ax.lines[1].get_xydata(), [[1.5, 0.25], [5.5, -0.25]])
    close(ax.collections[0].get_paths()[0].vertices[:, 1].max(), special.ndtri(0.975) / 4)


def test_mosaic():
    table = jc.Table([[60, 20], [0, 20]], {BROKEN: ["a", "b"], "v": [BROKEN, "d"]})
    ax = jc.plot.mosaic(table)
    areas = np.array([tile.get_width() * tile.get_height() for tile in ax.patches])
    close(areas / areas.sum(), [0.6, 0.2, 0.2])
    shades = [matplotlib.colors.to_hex(tile.get_facecolor()) for tile in ax.patches]
    assert shades == ["#e8e8e8", "#f4a582", "#2166ac"]  # the residuals are 1.7, -2.1 and 4.2
    assert texts(ax).count(BROKEN) == 2 and len(ax.collections[0].get_offsets()) == 1
    saturated = jc.loglinear(jc.Table([[60, 20], [1, 20]], ["a", "b"]), [("a", "b")])
    assert {matplotlib.colors.to_hex(tile.get_facecolor()) for tile in jc.plot.mosaic(saturated).patches} == {
        "#e8e8e8"
    }


def test_mosaic_of_a_model_for_a_square_table():
    fit = jc.loglinear([[50, 40], [4, 50]], "symmetric(a, b)")
    ax = jc.plot.mosaic(fit)
    shades = [matplotlib.colors.to_hex(tile.get_facecolor()) for tile in ax.patches]
    assert shades == ["#e8e8e8", "#92c5de", "#f4a582", "#e8e8e8"]  # the residuals are 18 / sqrt(22)
    assert any(text.startswith("symmetry of a and b") for text in texts(ax))


def test_rasch_plots():
    responses = read("rasch_complete").filter(regex=r"\d")
    fit = jc.rasch(responses.rename(columns={responses.columns[0]: BROKEN}))
    for line, difficulty in zip(jc.plot.item_curves(fit).lines, sorted(fit.difficulties), strict=True):
        close(line.get_ydata(), special.expit(line.get_xdata() - difficulty))
    ax = jc.plot.person_item_map(fit)
    assert -sum(bar.get_width() for bar in ax.patches) == len(responses)
    assert any(BROKEN in text for text in texts(ax))


def test_errors_say_what_is_needed(births, monkeypatch):
    with pytest.raises(TypeError, match="ordinal or multinomial"):
        jc.plot.categories(births)
    with pytest.raises(ValueError, match="no variable 'age'"):
        jc.plot.curve(births, "age")
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"jaxcat\[plot\]"):
        jc.plot.forest(births)


def test_matplotlib_is_imported_on_first_use():
    subprocess.run(
        [sys.executable, "-c", "import sys, jaxcat; assert 'matplotlib' not in sys.modules"], check=True
    )


def test_curves_of_counts_with_an_exposure_are_rates():
    data = {"y": [1, 3, 40, 60], "g": list("aabb"), "t": [1.0, 3.0, 150.0, 250.0]}
    fit = jc.glm("y ~ g", data, "poisson", offset="log(t)")
    for options, exposure in (({}, 1), ({"per": "mean"}, 101), ({"per": 1000}, 1000)):
        ax, expected = jc.plot.curve(fit, "g", **options), np.array([4 / 4, 100 / 400]) * exposure
        close(ax.collections[-1].get_offsets()[:, 1], expected)
        close(ax.lines[0].get_ydata(), expected)
    assert ax.get_ylabel() == "rate of y per 1,000 units of exposure"
    own = jc.plot.curve(jc.glm("y ~ offset(log(t))", data, "poisson"), "t")
    close(own.collections[-1].get_offsets()[:, 1], data["y"])


def test_binned_residuals_take_the_name_of_a_column():
    data = pd.DataFrame({"y": [0, 1, 0, 1, 1, 1, 0, 1], "z": np.arange(8.0)})
    ax = jc.plot.binned_residuals(jc.glm("y ~ 1", data), 2, x="z")
    assert ax.get_xlabel() == "z"
    close(ax.lines[1].get_xydata(), [[1.5, 1 / 2 - 5 / 8], [5.5, 3 / 4 - 5 / 8]])


def test_the_probabilities_of_a_mixed_fit_are_given_its_effects():
    wine = jc.datasets.wine()
    fit = jc.glm("rating > 3 ~ temperature + (1 | judge)", wine, quadrature=1)
    chance, is_high = fit.fittedvalues.round(10), wine.rating > 3
    pairs = stats.mannwhitneyu(chance[is_high], chance[~is_high]).statistic
    x, y = max((line.get_data() for line in jc.plot.roc(fit).lines), key=lambda data: len(data[0]))
    close(np.trapezoid(y, x), pairs / is_high.sum() / (~is_high).sum(), 1e-2)
