"""Independent truth for every built-in family, from mpmath, SciPy and NumPy alone."""

from . import continuous, directional, discrete, positive, vector
from .base import DIGITS, Oracle, to_float, to_mp

__all__ = ["DIGITS", "ORACLES", "Oracle", "to_float", "to_mp"]

ORACLES = {
    name: oracle
    for module in (discrete, continuous, positive, vector, directional)
    for name, oracle in vars(module).items()
    if isinstance(oracle, Oracle)
}
