"""Split a fitted model's outputs among the columns or tokens of its input."""
