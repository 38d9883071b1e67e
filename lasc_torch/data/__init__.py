"""Users' files: images, feature files, tables and folders."""
