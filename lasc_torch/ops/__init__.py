"""Stateless tensor functions, and the choice between their torch and Triton forms."""
