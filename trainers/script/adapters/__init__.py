"""What runs inside a script's own process, and feeds its loggers' values to the sweep.

That process may be another Python, with no depthsweep installed. So these modules need only the
standard library of Python 3.9, and import each other by relative names.
"""
