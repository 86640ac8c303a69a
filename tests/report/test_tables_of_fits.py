"""Fits side by side, and tables as LaTeX, Markdown and HTML."""

import re

import numpy as np
import pandas as pd
import pytest
from reference import close, load, writeup_data

import jaxcat as jc

D = writeup_data()


def test_fits_side_by_side():
    small = jc.glm("y ~ x + g", D)
    large, fewer = small.update(". ~ . + z").robust("site"), small.update(data=D[:100])
    table = jc.compare({"small": small, "large": large, "fewer": fewer}, stars=True)
    close(table.statistics.loc["aic"], [*load("writeup.json")["add1"]["aic"][:2], np.nan])
    text = table.to_frame(formatted=True)
    position = list(text.index).index("x")
    assert list(text["small"].iloc[position : position + 2]) == [
        f"{small.params['x']:.3f}***",
        f"({small.bse['x']:.3f})",
    ]
    assert text.loc["z", "small"] == "" and list(text.loc["Observations"]) == ["160", "160", "100"]
    assert "left out for fewer" in str(table) and "in large is cluster-robust" in str(table)
    ratios = jc.compare(small, large, ratios=True, terms="g", labels={"g[T.b]": "Group b"}, method="wald")
    found = ratios.to_frame().query("model == '(2)'")[["estimate", "lower", "upper", "pvalue"]]
    close(found, large.odds_ratios(params="g").to_numpy())
    assert "Slopes are odds ratios" in str(ratios) and "Group b" in ratios.to_markdown()
    other = jc.compare(small, small.update("I(z > 0.5) ~ ."))
    assert "aic" not in other.statistics.index


def test_a_fit_without_its_rows_says_that_it_is_robust(tmp_path):
    (fit := jc.glm("y ~ x + g", D)).robust("site").save(tmp_path / "fit", data=False)
    assert "in (2) is cluster-robust" in str(jc.compare(fit, jc.load(tmp_path / "fit")))


def test_small_and_huge_figures_can_be_read():
    fit = jc.glm("y ~ x + t", D.assign(t=D.t / 1000))
    rows = fit.marginal_means({"t": [0.001, 0.002]}).to_markdown().splitlines()[2:]
    assert [float(row.split("|")[1]) for row in rows] == [0.001, 0.002]
    assert f" {fit.tvalues['x']:.2f} " in str(fit.summary())
    fit = jc.glm("y ~ x + t", D.assign(t=D.t / 100))
    assert not re.search(r"\d{10}", str(jc.compare(fit, ratios=True, alpha=1e-6)))


def test_text_stays_text(tmp_path):
    odd = "<b>5% & $x_1$|*a*"
    fit = jc.glm("y ~ g", D.assign(g=D.g.replace("b", odd).replace("a", "!")))
    tables = [
        jc.compare({odd: fit}),
        fit.summary(),
        fit.to_frame(),
        fit.odds_ratios(),
        fit.marginal_means(by="g"),
    ]
    for table in tables:
        latex, markdown = table.to_latex(caption="Caption", label="tab:one"), table.to_markdown()
        assert (
            r"\textless{}b\textgreater{}5\% \& \$x\_1\$\textbar{}{*}a{*}" in latex
            and r"\label{tab:one}" in latex
        )
        rows = [line for line in latex.splitlines() if line.endswith(r"\\") and "multicolumn" not in line]
        assert len({len(re.findall(r"(?<!\\)&", row)) for row in rows}) == 1
        assert r"&lt;b>5% & \$x_1\$\|\*a\*" in markdown
        assert (
            len({len(re.findall(r"(?<!\\)\|", row)) for row in markdown.splitlines() if row[:1] == "|"}) == 1
        )
        for markup in (table.to_html(), table._repr_html_()):
            assert "&lt;b&gt;5% &amp; $x_1$" in markup and "<b>" not in markup
        assert table.to_latex(tmp_path / "table.tex") is None
        assert (tmp_path / "table.tex").read_text() == table.to_latex()


def test_a_column_has_one_format_and_no_p_value_is_zero():
    fit = jc.glm("count ~ I(x * 1e4) + dose", D, "poisson", weights=D.w * 100)
    table = fit.drop1()
    assert isinstance(table, pd.DataFrame) and table.pvalue["dose"] == 0
    for text in (repr(table), table.to_string(), table.to_markdown(), str(fit.summary())):
        assert "<0.0001" in text and not re.search(r"\s0\.0+\s", text)
    assert "p < 1e-300" in repr(fit.null_test())
    rows = [line.split("|")[2].strip() for line in fit.to_frame().to_markdown().splitlines()[2:]]
    assert len({len(cell.partition(".")[2]) for cell in rows}) == 1
    close([float(cell) for cell in rows], fit.params.to_numpy(), 1e-2)
    assert f"{table.statistic['dose']:.1f} " in table.to_latex(float_format="%.1f", columns=["statistic"])


def test_rows_of_anova_say_which_model_they_are():
    fit = jc.glm("zeros ~ x", D, "poisson")
    table = jc.anova(fit, fit.update(zero="~ 1"), fit.update(". ~ 1"))
    assert list(table.formula) == ["zeros ~ 1", "zeros ~ x", "zeros ~ x, zero=~ 1"]
    with pytest.raises(ValueError, match="show takes"):
        jc.compare(fit, show="stars")
