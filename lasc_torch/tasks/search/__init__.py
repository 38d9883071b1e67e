"""What lies under `ImageIndex`: its catalogue, its files, the two searches and their evaluation."""
