"""`lasc fit`, `predict`, `evaluate` and `encode`."""
