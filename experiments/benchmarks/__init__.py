"""Benchmarks. Each measures FedPS beside a peer in one run, so that its ratio travels well.

Every module here but `measure` lists its benchmarks in `BENCHMARKS`: functions without arguments
that yield `Measurement`s. A module imports its peers inside those functions, through `require`.
"""
