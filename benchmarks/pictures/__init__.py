"""The manual's pictures of reports."""
