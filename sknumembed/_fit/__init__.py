"""The steps of a fit and of an update, for tables and text alike. Start at `fit.py`."""
