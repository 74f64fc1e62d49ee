"""Pooled statistics, each rebuilt from sums. Internal: reach them through `Table`."""
