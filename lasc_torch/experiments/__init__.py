"""The two papers' studies, from a config to a report."""
