"""What the benchmarks share: inputs, and measures of time and memory."""
