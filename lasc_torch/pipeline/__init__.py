"""The one way from images or feature files to codes, on which every task and experiment is built."""
