"""One model of a search's results, and all that is concluded from it."""
