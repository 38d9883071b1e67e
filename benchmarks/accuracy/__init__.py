"""Accuracy on real data, beside the peers."""
