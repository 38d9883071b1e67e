"""What lies under `ImageIndex`. `docs/architecture.md` says where to start."""
