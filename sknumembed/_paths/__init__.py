"""The paths of an ensemble: each turns a row into outputs in its own way."""
