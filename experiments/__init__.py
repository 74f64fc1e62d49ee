"""Experiments on federated preprocessing, installed as `fedps_experiments`."""
