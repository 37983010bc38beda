"""One draw from one member: by its sampler, or else by inverting its cdf."""

import jax.numpy as jnp
from jax import Array, lax

from expfam_jax import random, special
from expfam_jax.core import derive, tails
from expfam_jax.core.member import Member


def integrates(member: Member) -> bool:
    """Whether a draw takes a numerical integral."""
    if parts := member.parts():
        return any(map(integrates, parts.values()))
    return not member.declaration.sampler and tails.integrates(member, tails.quantile)


def draw(member: Member, key: Array) -> Array:
    declaration = member.declaration
    if parts := member.parts():
        keys = random.keys(key, len(parts))
        return declaration.outline.join({n: draw(parts[n], keys[i]) for i, n in enumerate(parts)})
    if declaration.sampler:
        x = declaration.outline.join(member.call(declaration.sampler, key))
        if x.shape != member.event_shape():
            raise TypeError(
                f"{declaration.name}: sampler must return one draw, "
                f"of shape {member.event_shape()}, not {x.shape}"
            )
    elif member.event_shape():
        rule = derive.rule(member.stable())
        x = rule.x[random.categorical(key, special.log(rule.mass)).astype(jnp.int32)]
        x = jnp.where(rule.sound, x, jnp.nan)
    else:
        logit = random.logistic(key, (), member.dtype)
        x = tails.invert(member, special.sigmoid(logit), special.sigmoid(-logit), far=False)
    return lax.stop_gradient(x) if declaration.outline.discrete else member.support().inside(x)
