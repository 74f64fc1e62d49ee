"""Sums under masks that cancel: between pairs of clients, or between clients and helpers."""
