"""Estimators that predict, and their solvers."""
