"""What estimators share: scikit-learn's contract, labels, splits, metrics and shards."""
