"""The commands that work on users' own files and sites."""
