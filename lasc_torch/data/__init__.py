"""Users' files: images, folders, feature tables, and the benchmarks' layouts."""
