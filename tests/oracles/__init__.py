"""Independent truth for every built-in family, from mpmath, SciPy and NumPy alone.

Every public `Oracle` in a module of this folder is listed, under the name of its family.
"""

import importlib
import pkgutil

from .base import DIGITS, Oracle, to_float, to_mp

__all__ = ["DIGITS", "ORACLES", "Oracle", "to_float", "to_mp"]

ORACLES = {
    name: oracle
    for module in pkgutil.iter_modules(__path__)
    for name, oracle in vars(importlib.import_module(f"{__name__}.{module.name}")).items()
    if isinstance(oracle, Oracle) and not name.startswith("_")
}
