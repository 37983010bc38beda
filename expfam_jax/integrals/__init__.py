"""Sums and integrals over a set of numbers, of a function that is given by its logarithm."""
