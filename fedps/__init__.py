"""Private federated preprocessing."""
