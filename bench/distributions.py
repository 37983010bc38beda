"""Time draws, densities, KL and cdfs beside their peers, and print a table for docs/benchmarks.md.

env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE python bench/distributions.py [--help]
"""

import argparse
import itertools
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as npd
from members import MEMBERS
from run import PRECISIONS, race, table
from scipy import special

import expfam_jax as ef

numpyro.enable_validation(False)
SIZES = 2_000_000, 100
JAX_DRAWS = {
    "gamma": lambda key, a, rate: jax.random.gamma(key, a, dtype=a.dtype) / rate,
    "beta": lambda key, a, b: jax.random.beta(key, a, b, dtype=a.dtype),
    "dirichlet": lambda key, a: jax.random.dirichlet(key, a, dtype=a.dtype),
    "poisson": jax.random.poisson,
    "binomial": lambda key, n, a: jax.random.binomial(key, n, jax.nn.sigmoid(a), dtype=a.dtype),
    "von_mises_fisher": None,
}
NUMPY_DRAWS = {
    "gamma": lambda rng, a, rate: rng.standard_gamma(a, dtype=a.dtype) / rate,
    "beta": lambda rng, a, b: rng.beta(a, b),
    "dirichlet": lambda rng, a: (g := rng.standard_gamma(a, dtype=a.dtype)) / g.sum(1)[:, None],
    "poisson": lambda rng, rate: rng.poisson(rate),
    "binomial": lambda rng, n, a: rng.binomial(n.astype(int), special.expit(a)),
}
CDFS = {
    "gamma": lambda lib, x, a, rate: lib.gammainc(a, rate * x),
    "beta": lambda lib, x, a, b: lib.betainc(a, b, x),
}


def makers(name):
    """For each library, its distribution from the parameters in order."""
    members, family = MEMBERS[name], getattr(ef, name)
    every = {
        "ours": lambda *values: family(**dict(zip(members.params, values, strict=True))),
        "NumPyro": members.numpyro,
        "TFP": members.tfp,
    }
    return {library: make for library, make in every.items() if make}


def inputs(name, size, dtype):
    """Two sets of members that KL can compare, and a draw from each of the first."""
    members, rng = MEMBERS[name], np.random.default_rng(0)
    count = max(size // members.width, 1)
    p, q = ({k: f(rng, count).astype(dtype) for k, f in members.params.items()} for _ in "pq")
    q |= {k: p[k] for k in members.fixed}
    p, q = (tuple(map(jnp.asarray, values.values())) for values in (p, q))
    return p, q, makers(name)["ours"](*p).sample(jax.random.key(1))


def samplers(name):
    def draw(library, make, key, *p):
        return make(*p).sample(seed=key) if library == "TFP" else make(*p).sample(key)

    found = {library: partial(draw, library, make) for library, make in makers(name).items()}
    return found | ({"jax.random": JAX_DRAWS[name]} if JAX_DRAWS[name] else {})


def draws(name, p, q, x):
    host, rng = jax.device_get(p), np.random.default_rng(0)
    others = {"NumPy": lambda: NUMPY_DRAWS[name](rng, *host)} if name in NUMPY_DRAWS else {}
    return samplers(name), (jax.random.key(0), *p), others


def gradient_through_draws(name, p, q, x):
    def gradient(draw, key, *p):
        return jax.grad(lambda p: jnp.log1p(draw(key, *p)).sum())(p)

    return {k: partial(gradient, f) for k, f in samplers(name).items()}, (jax.random.key(0), *p), {}


def log_prob(name, p, q, x):
    def with_gradient(library, make, x, *p):
        fixed = len(MEMBERS[name].fixed)
        labels = x.astype(jnp.int32) if name == "categorical" and library != "ours" else x
        value, pull = jax.vjp(lambda *free: make(*p[:fixed], *free).log_prob(labels), *p[fixed:])
        return value, pull(jnp.ones_like(value))

    return {k: partial(with_gradient, k, make) for k, make in makers(name).items()}, (x, *p), {}


def kl(name, p, q, x):
    def divergence(library, make, p, q):
        method = {"ours": ef.Distribution.kl, "NumPyro": npd.kl_divergence}.get(library)
        return method(make(*p), make(*q)) if method else make(*p).kl_divergence(make(*q))

    return {k: partial(divergence, k, make) for k, make in makers(name).items()}, (p, q), {}


def cdf(name, p, q, x):
    calls = {
        "ours": lambda x, *p: makers(name)["ours"](*p).cdf(x),
        "JAX": partial(CDFS[name], jax.scipy.special),
    }
    return calls, (x, *p), {"SciPy": partial(CDFS[name], special, *jax.device_get((x, *p)))}


JOBS = {
    f"{job.__name__} {name}": partial(job, name)
    for job, names in (
        (draws, JAX_DRAWS),
        (gradient_through_draws, ["gamma"]),
        (cdf, CDFS),
        (log_prob, MEMBERS),
        (kl, MEMBERS),
    )
    for name in names
}


def compiled(job, size, dtype, pool):
    """The job's calls, by library, as functions that wait for their compilation."""
    functions, arguments, others = JOBS[job](*inputs(job.split()[1], size, dtype))
    programs = {}
    for library, function in functions.items():
        try:
            programs[library] = pool.submit(jax.jit(function).lower(*arguments).compile)
        except NotImplementedError:
            continue  # This peer lacks the job.
    return programs, arguments, others


def agrees(job, ours, theirs, dtype):
    """Values are compared one by one, and anything random by its mean."""
    ours, theirs = (np.float64(jax.tree.leaves(result)[0]) for result in (ours, theirs))
    if "draws" in job:
        return abs((ours - theirs).mean(0)).max() < 6 * (ours - theirs).std() / len(ours) ** 0.5
    return np.allclose(ours, theirs, *[3e-3 if dtype is np.float32 else 1e-7] * 2)


def cell(job, size, dtype, programs, arguments, others):
    calls = {k: partial(program.result(), *arguments) for k, program in programs.items()} | others
    if len(programs) == 1:
        return ""
    ours = calls["ours"]()
    wrong = {peer for peer, call in calls.items() if not agrees(job, ours, call(), dtype)} - {
        "ours"
    }
    times = race(calls, 1 if size > 1000 else 30)
    fastest = min(programs.keys() - {"ours"}, key=times.get)
    ratios = (
        f"{k} {times[k] / times['ours']:.2f}×" + " (disagrees)" * (k in wrong)
        for k in (fastest, *others)
    )
    return f"{times['ours']:.3g} ms; {', '.join(ratios)}"


def main(jobs, sizes, precisions):
    columns = list(itertools.product(sizes, precisions))
    rows = []
    for job in jobs:
        prepared = []
        with ThreadPoolExecutor() as pool:
            for size, precision in columns:
                with jax.enable_x64(precision == "float64"):
                    prepared.append(compiled(job, size, PRECISIONS[precision], pool))
        cells = []
        for (size, precision), ready in zip(columns, prepared, strict=True):
            with jax.enable_x64(precision == "float64"):
                cells.append(cell(job, size, PRECISIONS[precision], *ready))
        if any(cells):
            rows.append([job.replace("_", " ", job.startswith("gradient") * 2), *cells])
            print(" | ".join(rows[-1]), file=sys.stderr, flush=True)
        jax.clear_caches()
    table(["Job", *(f"{size:,}, {precision}" for size, precision in columns)], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[""], help="parts of the names of jobs to run")
    parser.add_argument("--sizes", nargs="+", type=int, default=SIZES)
    parser.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=list(PRECISIONS))
    options = parser.parse_args()
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}\n")
    main(
        [job for job in JOBS if any(part in job for part in options.parts)],
        options.sizes,
        options.precisions,
    )
