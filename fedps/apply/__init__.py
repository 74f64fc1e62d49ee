"""Fitted files, and what `transform` and `predict` make of them."""
