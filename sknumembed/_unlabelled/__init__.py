"""Vectors for tokens from nothing but which of them occur together, for `TokenEmbedder`."""
