"""python ridge.py, in this folder, writes ridge.json: scikit-learn's fits at a ridge strength of 2."""

import json
from pathlib import Path

if __name__ == "__main__":
    import pandas as pd
    from sklearn.linear_model import LogisticRegression, PoissonRegressor

    data = pd.DataFrame(json.loads(Path("estimators.json").read_text())["collinear"])
    x, tight = data[["a", "b", "c"]], {"solver": "newton-cholesky", "tol": 1e-13}
    logit = LogisticRegression(C=1 / 2, **tight).fit(x, data.y > 2)
    poisson = PoissonRegressor(alpha=2 / len(data), **tight).fit(x, data.y)
    values = {"logit": [*logit.intercept_, *logit.coef_[0]], "poisson": [poisson.intercept_, *poisson.coef_]}
    Path("ridge.json").write_text(json.dumps(values))
