"""What a user of R or statsmodels writes first either works, or is told what to write."""

import math
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from reference import close, load

import jaxcat as jc
from jaxcat.fitting.foreign import INSTEAD
from jaxcat.frames.prepare import prepare

R = load("newcomer.json")
D = pd.DataFrame(R["data"]).assign(site=lambda d: np.where(d.g > 5, "north", "south"))
NEW = {"x": R["new"]}


@pytest.fixture(scope="module")
def fit():
    return jc.glm("y ~ x + site", D)


@pytest.mark.parametrize("arguments", R["bases"])
def test_natural_splines_are_those_of_r(arguments):
    prepared = prepare(None, {"mean": f"0 + ns(x, {arguments})"}, D)
    close(prepared.encode(NEW)[0]["mean"].dense(), R["bases"][arguments], 1e-10, 1e-12)


def test_a_logit_on_a_natural_spline():
    spline = pickle.loads(pickle.dumps(jc.glm("y ~ ns(x, df=3)", D).robust(cluster="g")))
    close(spline.params, R["coef"])
    close(spline.bse, R["clustered"], 1e-6)
    close(spline.predict(NEW, "link"), R["link"])


def test_the_names_of_other_packages_say_what_to_write(fit):
    for name, instead in INSTEAD.items():
        with pytest.raises(AttributeError, match=re.escape(instead)):
            getattr(fit, name)
        assert instead.startswith("the fit") or hasattr(fit, re.match(r"\w+", instead)[0])
    with pytest.raises(AttributeError, match="binomial family has no theta"):
        _ = fit.theta
    with pytest.raises(AttributeError, match="no attribute 'parmas'"):
        _ = fit.parmas
    assert "std err" in fit.summary().as_text() and "<table>" in fit.summary().as_html()


SHIPS = {"y": [0, 3, 39, 58, 1, 12], "x": [0, 1, 0, 1, 0, 1], "t": [127, 1095, 44882, 28609, 552, 2161]}
MISTAKES = {
    "formula comes first": lambda fit: jc.glm(D, "y ~ x"),
    'family="poisson"': lambda fit: jc.glm("g ~ x", D),
    "C(g) for as.factor(g)": lambda fit: jc.glm("y ~ as.factor(g)", D),
    "Treatment": lambda fit: jc.glm("y ~ relevel(site, 'south')", D),
    "either df=": lambda fit: jc.glm("y ~ ns(x)", D),
    "strictly between": lambda fit: jc.glm("y ~ ns(x, knots=[1000])", D),
    "range of the spline": lambda fit: jc.glm("y ~ bs(x, df=3)", D).predict(NEW),
    'null_values="NA"': lambda fit: jc.glm("y ~ x", D.assign(x=["NA", *map(str, D.x[1:])])),
    "jax.numpy": lambda fit: jc.glm("y ~ x", D, link=np.exp),
    "give its name": lambda fit: jc.glm("y ~ x", D, link=math.exp),
    "link='probit'": lambda fit: jc.ordinal("g ~ x", D, "probit"),
    'offset="log(t)"': lambda fit: jc.glm("y ~ x", SHIPS, "poisson", offset="t", max_iter=5),
    "kind='link'": lambda fit: fit.predict("link"),
    "kind='HC1'": lambda fit: fit.robust("HC1"),
    "method='profile'": lambda fit: fit.conf_int("profile"),
    "use drop1": lambda fit: fit.lr_test("site = 0"),
    "jc.anova(smaller, larger)": lambda fit: fit.anova(fit),
}


@pytest.mark.parametrize("remedy", MISTAKES)
def test_a_mistake_is_told_its_remedy(fit, remedy):
    with pytest.raises((TypeError, ValueError, jc.ConvergenceError), match=re.escape(remedy)):
        MISTAKES[remedy](fit)
