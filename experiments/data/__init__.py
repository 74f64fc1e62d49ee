"""Data sets, and ways of dealing their rows out to clients."""
