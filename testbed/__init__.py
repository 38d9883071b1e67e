"""What both the tests and the benchmarks need. It is not installed."""
