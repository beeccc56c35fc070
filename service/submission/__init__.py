"""From a spec and its code to a queued sweep."""
