"""Comparisons and products of totals that nobody sees, made of ordinary sums."""
