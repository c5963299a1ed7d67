"""Benchmarks of potatoq_sa and its peers. See README.md in this folder."""
