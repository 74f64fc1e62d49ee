"""Pooled statistics, each rebuilt from sums. `Table` offers the general ones."""
