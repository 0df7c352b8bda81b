"""The kernel path of a table: a Gaussian process, as a linear model over landmarks."""
