"""Importing a family registers its estimators, and the queries that clients will answer."""
# ruff: noqa: F401

import fedps.preprocessors.composite
import fedps.preprocessors.standard
