"""A sweep's results as figures, tables and one HTML page."""
