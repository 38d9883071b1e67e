"""Users' files: images, feature files, tables, folders, and the benchmarks' layouts."""
