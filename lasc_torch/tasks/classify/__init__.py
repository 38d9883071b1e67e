"""Images or bags of features to labels, and how well that went."""
