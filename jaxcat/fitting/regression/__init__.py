"""`jc.Regression`, the one model object, and the pipeline from it to a fit."""
