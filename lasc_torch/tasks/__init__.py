"""A user's job to a file, each of them thin, on the shared pipeline."""
