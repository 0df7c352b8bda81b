"""The vectors that models hand out."""
