"""The likelihood of any regression with its random effects integrated out.

A *component* is one column of random effects: an intercept or a slope, in one predictor, with an effect for
each level of its grouping factor. The effects of a level are `factor @ u`, where `factor` is the Cholesky
factor of their covariance and `u` holds independent standard latent variables. Rows that share no level,
directly or through other rows, are in different *units*, and the units are independent.
"""
