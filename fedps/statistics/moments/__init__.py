"""Counts, means and variances."""
