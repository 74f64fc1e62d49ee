"""Estimators that fill in missing values."""
