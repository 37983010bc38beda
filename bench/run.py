"""Time `ef.fit` beside its peers, and print the tables of docs/benchmarks.md.

env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE python bench/run.py [--help]
"""

import argparse
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jobs import JOBS
from peers import PEERS, bare_pass, scipy_loop
from scipy import stats

import expfam_jax as ef

ROUNDS, SECONDS = 21, 2  # A slow call drops out of the rounds once it has taken this long.
PRECISIONS = {"float32": np.float32, "float64": np.float64}


def race(calls, repeats=1):
    """The median milliseconds of each warm call. They take turns, so that noise hits all alike."""
    times = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            if sum(times[name]) > SECONDS:
                continue
            jax.block_until_ready(call())
            start = time.perf_counter()
            for _ in range(repeats):
                jax.block_until_ready(call())
            times[name].append((time.perf_counter() - start) / repeats)
    return {name: 1e3 * np.median(values) for name, values in times.items()}


def error(params, truth, spread):
    """The worst error, relative to the true value or, if that is larger, its standard error."""
    return max(
        np.max(abs(np.asarray(params[k]) - v) / np.maximum(abs(v), spread[k]))
        for k, v in truth.items()
    )


def widened(x):
    return x.astype({"x": np.float64}) if isinstance(x, pd.DataFrame) else np.float64(x)


def compare(job, dtype, times, host_peers):
    """Times and errors of the library and of each peer."""
    host = job.data(dtype, times)
    with jax.enable_x64(True):
        exact = job.fit(widened(host)).check()
        truth, spread = jax.device_get((exact.params, exact.stderr()))
    with jax.enable_x64(dtype is np.float64):
        device = host if isinstance(host, pd.DataFrame) else jnp.asarray(host)
        calls = {"ef.fit": lambda: job.fit(device).params}
        for name, peer in PEERS[job.peers].items():
            if host_peers or not peer.host:
                calls[name] = lambda peer=peer: peer.fit(host if peer.host else device)
        errors = {name: error(call(), truth, spread) for name, call in calls.items()}
        calls["NumPy input"] = lambda: job.fit(host).params
        calls["with stderr"] = lambda: job.fit(device).stderr()
        if job.peers == "gamma":
            calls["bare pass"] = lambda: bare_pass(device)
        return race(calls), errors


def table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")
    print(flush=True)


def batches(jobs, **options):
    ratios, interfaces = [], []
    for name, job in jobs.items():
        for precision, dtype in PRECISIONS.items():
            print(f"Timing {name}, {precision}", file=sys.stderr)
            times, errors = compare(job, dtype, **options)
            ours, tolerance = times["ef.fit"], 1e-3 if dtype is np.float32 else 1e-9
            wrong = {peer for peer, size in errors.items() if not size < tolerance}
            peers = [
                f"{peer} {times[peer] / ours:.2f}×" + " (disagrees)" * (peer in wrong)
                for peer in sorted(times.keys() & {*PEERS[job.peers], "bare pass"}, key=times.get)
            ]
            ratios.append([name, precision, f"{ours:.2f}", ", ".join(peers)])
            others = (f"{times[key]:.2f}" for key in ("NumPy input", "with stderr"))
            worst = f"{errors['ef.fit']:.0e}" if dtype is np.float32 else ""
            interfaces.append([name, precision, *others, worst])
    table(["Job", "Type", "`ef.fit`, ms", "Each peer's time ÷ ours"], ratios)
    table(["Job", "Type", "From NumPy, ms", "With `stderr()`, ms", "Worst error"], interfaces)


def one_at_a_time():
    x = JOBS["gamma 100,000 × 30"].data(np.float64)
    one = np.resize(x[0], 100)
    calls = {
        "ours": lambda: ef.fit(ef.gamma, one).params,
        "SciPy": lambda: stats.gamma.fit(one, floc=0),
    }
    single = race(calls, repeats=200)
    loop = race({"SciPy": lambda: scipy_loop(x[:1000])})["SciPy"] * 100
    rows = [
        ["`ef.fit`, one gamma dataset of 100", f"{single['ours']:.3f}"],
        ["`scipy.stats.gamma.fit(x, floc=0)`, the same", f"{single['SciPy']:.3f}"],
        ["A SciPy loop over gamma 100,000 × 30, from 1,000 datasets", f"{loop:,.0f}"],
    ]
    table(["Call", "ms"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=[""], help="parts of the names of jobs to run")
    parser.add_argument("--times", type=int, default=1, help="multiply the number of datasets")
    parser.add_argument("--jax-only", action="store_true", help="leave out NumPy and pandas")
    args = parser.parse_args()
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}\n")
    chosen = {name: job for name, job in JOBS.items() if any(part in name for part in args.parts)}
    batches(chosen, times=args.times, host_peers=not args.jax_only)
    one_at_a_time()
