"""The values that columns and labels take, and their counts."""
