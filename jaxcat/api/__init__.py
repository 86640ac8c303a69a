"""The entry points and `Fit`, which join the other packages."""
