"""Forecasts: a back-test before an ordinary fit, and each series' latest level after it."""
