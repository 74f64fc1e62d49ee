"""Sums of products of columns, from which models are fitted."""
