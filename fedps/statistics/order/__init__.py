"""Statistics that are found by a search: extremes, quantiles, bins and a power's exponent."""
