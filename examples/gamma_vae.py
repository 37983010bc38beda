"""A variational autoencoder with gamma latents finds the bars that simulated images are made of.

Each image is Poisson counts of a sum of 4 rows and 4 columns, whose brightnesses are mostly near 0.
Gradients pass through the gamma draws, and the KL to the prior is exact.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

import expfam_jax as ef

SIDE = 4
BARS = np.concatenate([np.repeat(np.eye(SIDE), SIDE, 1), np.tile(np.eye(SIDE), SIDE)])
PRIOR = ef.gamma(shape=0.5, rate=0.5)


class Autoencoder(eqx.Module):
    layer: eqx.nn.Linear
    head: ef.nn.Head
    log_patterns: jax.Array

    def __init__(self, key: jax.Array) -> None:
        keys = jax.random.split(key, 3)
        self.layer = eqx.nn.Linear(SIDE**2, 64, key=keys[0])
        self.head = ef.nn.Head(ef.gamma, 64, key=keys[1], shape=len(BARS))
        self.log_patterns = 0.5 * jax.random.normal(keys[2], BARS.shape)

    def elbo(self, images: jax.Array, key: jax.Array) -> jax.Array:
        posterior = self.head(jax.nn.gelu(jax.vmap(self.layer)(jnp.log1p(images) - 2)))
        likelihood = ef.poisson(rate=0.1 + posterior.sample(key) @ jnp.exp(self.log_patterns))
        return (likelihood.log_prob(images).sum(-1) - posterior.kl(PRIOR).sum(-1)).mean()


def main(steps: int = 4000) -> dict[str, float]:
    rng = np.random.default_rng(0)
    images = rng.poisson(0.1 + 5 * rng.gamma(0.5, 2, (5000, len(BARS))) @ BARS).astype(np.float32)
    train, test = images[:4000], images[4000:]
    model = Autoencoder(jax.random.key(0))
    optimizer = optax.adam(optax.cosine_decay_schedule(2e-2, steps))

    @jax.jit
    def step(model, state, batch, index):
        key = jax.random.fold_in(jax.random.key(1), index)
        loss, grads = jax.value_and_grad(lambda m: -m.elbo(batch, key))(model)
        updates, state = optimizer.update(grads, state)
        return optax.apply_updates(model, updates), state, loss

    state = optimizer.init(model)
    for index in range(steps):
        model, state, _ = step(model, state, train[rng.integers(len(train), size=125)], index)

    # The loss that a step reports is from before its update.
    losses = [step(model, state, batch, steps + i)[2] for i, batch in enumerate(np.split(test, 8))]
    independent = ef.fit(ef.geometric, train, axis=0).distribution.log_prob(test)
    likeness = np.corrcoef(BARS, np.exp(model.log_patterns))[: len(BARS), len(BARS) :].max(1)
    scores = {
        "elbo": -float(np.mean(losses)),
        "independent": float(np.sum(independent) / len(test)),
        "bars": int((likeness > 0.95).sum()),
    }
    print("Held-out ELBO {elbo:.1f}; independent pixels give {independent:.1f}".format(**scores))
    print(f"{scores['bars']} of {len(BARS)} bars match a latent's pattern (correlation over 0.95)")
    return scores


if __name__ == "__main__":
    main()
