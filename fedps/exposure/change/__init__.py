"""What a client has released, so that no two totals differ by a few rows or by one client."""
