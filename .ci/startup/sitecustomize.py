"""Python imports this in each process of a CI run, and the tests start about a hundred."""

import atexit
import gc

# Freeing the libraries' objects one by one at exit takes a fifth of a short process's time.
atexit.register(gc.freeze)
