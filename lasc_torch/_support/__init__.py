"""Checks, seeds, atomic files, progress, resources and processes: what any part may use."""
