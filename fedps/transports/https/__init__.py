"""The transport of `fedps serve` and `fedps join`. Sites make only outgoing requests."""
