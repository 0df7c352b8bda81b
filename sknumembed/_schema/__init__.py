"""The names under which models are stored, and the encoder's migrations. No torch."""
