"""The networks for tables, which skorch trains."""
