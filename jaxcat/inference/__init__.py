"""For any fit: existence, covariance, tests, intervals, residuals, effects, bootstrap."""
