"""What totals show of clients' rows, and what limits that."""
