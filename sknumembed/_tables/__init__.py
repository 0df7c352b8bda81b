"""The model for tables."""
