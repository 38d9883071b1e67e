"""From a bag of descriptors to one vector: a method to a file, on one base."""
