"""A recipe's run across sites, deployed or simulated, and what each site keeps of it."""
