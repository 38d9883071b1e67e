"""What encoders learn from unlabelled descriptors."""
