"""Image data sets: reading, checking, splitting and storing them."""
