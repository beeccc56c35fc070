"""The tests start hundreds of processes, whose imports spend a fifth of their time collecting."""

import gc

gc.set_threshold(200_000)
