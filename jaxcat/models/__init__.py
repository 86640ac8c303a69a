"""The built-in models, each with its likelihood, its entry point and its own results."""
