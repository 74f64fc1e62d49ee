"""Differential privacy: the noise that clients add, and the budget that pays for it."""
