"""A `jc.Regression` whose response has several categories, ordered or not."""
