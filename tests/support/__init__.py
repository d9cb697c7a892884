"""Servers, a faulty network and a stepping driver, for the tests and the benchmarks."""
