"""Benchmarks of ppcrs against other libraries. docs/benchmarks.md records the results."""
