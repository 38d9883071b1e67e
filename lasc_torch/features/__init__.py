"""From images to bags of local descriptors."""
