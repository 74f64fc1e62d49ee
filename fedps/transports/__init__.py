"""Ways to move the protocol's bytes."""
