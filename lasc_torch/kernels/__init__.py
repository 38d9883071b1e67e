"""Triton twins of the functions in `ops`, under the same file and function names.

Tile shapes follow from the problem's shape and the chip alone. Nothing is timed at run time and
nothing is added atomically, so the same input gives the same bits.
"""
