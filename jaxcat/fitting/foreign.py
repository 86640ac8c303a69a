"""What to write in place of the names that statsmodels' and R's fits have."""

_RESIDUALS = {
    f"resid_{kind}": f'residuals("{kind}")' for kind in ("response", "pearson", "deviance", "working")
}

INSTEAD = _RESIDUALS | {
    "bic_llf": "bic",
    "coef": "params",
    "coef_": "params",
    "compare_lr_test": "lr_test(smaller)",
    "confint": "conf_int()",
    "f_test": "wald_test(hypothesis)",
    "fit_constrained": "constrained(equations)",
    "fit": "the fit as it is, since the call that made it has fitted the model",
    "get_hat_matrix_diag": "leverage",
    "get_influence": "leverage, cooks_distance, dfbetas() and residuals(kind, standardized=True)",
    "get_margeff": "marginal_effects()",
    "get_prediction": "predict(new, interval=True)",
    "get_robustcov_results": "robust(cluster, kind)",
    "llr": "null_test().statistic",
    "llr_pvalue": "null_test().pvalue",
    "mu": "fittedvalues",
    "predict_proba": "predict(new)",
    "prsquared": "pseudo_rsquared()",
    "remove_data": "save(path, data=False)",
    "resid": "residuals()",
    "resid_dev": 'residuals("deviance")',
    "scale": "dispersion",
    "summary2": "summary() or to_frame()",
    "t_test": "contrast(text)",
    "vcov": "cov_params()",
    "wald_test_terms": 'anova("wald", type=2)',
    "zvalues": "tvalues",
}
