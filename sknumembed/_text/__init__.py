"""The model for text and other token sequences."""
