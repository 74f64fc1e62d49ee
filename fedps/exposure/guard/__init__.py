"""The guard on sums of products, which stops a step before a total that would show a row."""
