"""Describing the pooled table, and how each client differs from it."""
