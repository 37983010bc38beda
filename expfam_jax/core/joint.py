"""Independent families, side by side."""

from typing import Any

from expfam_jax.core.combinators.joint import joint as joint_declaration
from expfam_jax.core.declaration import Part
from expfam_jax.core.distribution import Distribution
from expfam_jax.core.family import Family


def joint(**parts: Family | Distribution) -> Any:
    """The family of independent parts or, if they are distributions, that member of it.

    An observation is a dict with these keys, or a data frame with these columns. The parameter
    `rate` of the part `calls` is named `calls_rate`.

    >>> import expfam_jax as ef
    >>> shift = ef.joint(calls=ef.poisson, wait=ef.exponential)
    >>> fit = ef.fit(shift, {"calls": [3, 5, 4], "wait": [0.5, 0.25, 0.75]})
    >>> print(fit.params["calls_rate"], fit.params["wait_rate"])
    4.0 2.0
    """
    members = [part for part in parts.values() if isinstance(part, Distribution)]
    if not parts or not (
        len(members) == len(parts) or all(isinstance(p, Family) for p in parts.values())
    ):
        raise TypeError("joint needs named parts that are all families, or all distributions")
    described: list[Part] = []
    fixed: dict[str, Any] = {}
    params: dict[str, Any] = {}
    for name, part in parts.items():
        family, own = (part.family, part.params) if isinstance(part, Distribution) else (part, {})
        described.append(Part(name, family.declaration, family.size(own)))
        fixed |= {f"{name}_{key}": value for key, value in family.fixed.items()}
        params |= {f"{name}_{key}": value for key, value in own.items()}
    family = Family.tree_unflatten((joint_declaration(tuple(described)), None), [fixed])
    return family(**params) if members else family
