"""A Flower app: federated preprocessing, then federated training."""
