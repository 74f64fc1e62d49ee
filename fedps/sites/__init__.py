"""Runs across sites: their files, records, logs and roster, over any transport."""
