"""Finding defects, having seen only good images."""
