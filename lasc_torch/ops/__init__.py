"""Stateless functions on tensors. Those that a backend may take over have a file each, under their name.

Such a file holds one documented function, the custom op behind it, and its gradient. A backend's
function for the op takes the custom op's arguments, less `backend`. All share these:

- `backend`: `"auto"`, or the name of a backend in the registry.
- `precision`: what a GPU kernel may round a product's inputs to: `"float32"`, `"tf32"` or `"bfloat16"`.
"""
