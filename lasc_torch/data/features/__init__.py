"""Files of arrays: bags of descriptors, matrices and codes."""
