"""First calls, and time and memory at ten times the size, each job in a new process. Linux only.

python bench/scaling.py
"""

import multiprocessing
import re
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jobs import JOBS


def memory(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def measure(name, times):
    """Seconds for the first call and for a warm one, and a warm call's peak memory ÷ the input."""
    job = JOBS[name]
    x = job.data(np.float32, times)
    if isinstance(x, pd.DataFrame):
        size = x.memory_usage().sum()
    else:
        size, x = x.nbytes, jax.block_until_ready(jnp.asarray(x))

    def call():
        start = time.perf_counter()
        jax.block_until_ready(job.fit(x).params)
        return time.perf_counter() - start

    first = call()
    Path("/proc/self/clear_refs").write_text("5")  # Start the high-water mark afresh.
    before = memory("VmRSS")
    warm = np.median([call() for _ in range(7)])
    return first, warm, (memory("VmHWM") - before) / size


if __name__ == "__main__":
    print(
        "| Job, float32 | First call, s | Time at 10× the datasets | Extra memory ÷ input, at 10× |"
    )
    print("| --- | --- | --- | --- |")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name in JOBS:
            (first, warm, _), (_, large, peak) = (pool.apply(measure, (name, k)) for k in (1, 10))
            print(f"| {name} | {first:.1f} | {large / warm:.1f}× | {peak:.2f} |", flush=True)
