"""`replace_pooling`: LASC beside the pooling of a classifier."""
