"""The recorded results of the paper's presets, and the tables and plots made from them."""
