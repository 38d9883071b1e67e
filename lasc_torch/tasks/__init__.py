"""A folder for each of a user's jobs, on the shared pipeline."""
