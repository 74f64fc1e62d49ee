"""The `fedps` command, and its commands for users' own files and sites.

Help must be quick, so each function here imports the parts of the library that it needs.
"""
