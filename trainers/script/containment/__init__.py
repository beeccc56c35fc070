"""Keeps uploaded code apart and within limits, by the means of the operating system."""
