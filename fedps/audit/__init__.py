"""`fedps audit`: a lower bound on ε, from many fits on two tables that differ in one row."""
