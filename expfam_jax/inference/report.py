"""Results as text and as data frames."""

import math
from collections.abc import Callable
from typing import Any

import narwhals as nw
import numpy as np

from expfam_jax.data.dataset import Labels
from expfam_jax.solvers.status import Status
from expfam_jax.trees import Params

_SHOWN_ROWS, _SHOWN_COLUMNS = 10, 14
Columns = dict[str, np.ndarray]


def _tally(status: Any) -> dict[Status, int]:
    counts = np.bincount(np.ravel(status), minlength=len(Status))
    return {code: int(counts[code]) for code in Status if counts[code]}


def failures(status: Any) -> str:
    """One message that counts the failed fits by cause."""
    tally = {code: count for code, count in _tally(status).items() if code != Status.OK}
    causes = "; ".join(f"{count:,} {code.name} ({code.reason})" for code, count in tally.items())
    return f"{sum(tally.values()):,} of {np.size(status):,} fits failed: {causes}"


def columns(
    labels: Labels, params: Params, errors: Params, n: Any, status: Any, which: Any
) -> Columns:
    """The table of results, for the datasets at positions `which` of the flattened batch."""
    batch, count = np.shape(status), np.size(status)

    def flat(array: Any) -> np.ndarray:
        return np.asarray(array).reshape(count, *np.shape(array)[len(batch) :])[which]

    results: Columns = {}
    for name, value in params.items():
        shown = {"": flat(value)} | ({"_stderr": flat(errors[name])} if errors else {})
        for index in np.ndindex(shown[""].shape[1:]):
            entry = f"{name}[{','.join(map(str, index))}]" if index else name
            results |= {entry + suffix: values[:, *index] for suffix, values in shown.items()}
    results["n"] = flat(n)
    results["status"] = np.array([code.name for code in Status], object)[flat(status)]

    positions = list(np.unravel_index(np.arange(count)[which], batch)) if batch else []
    keys: Columns = {}
    if labels.groups:
        group = positions.pop()
        keys = {name: values[group] for name, values in labels.groups.items()}
    named = [("column", np.array(labels.columns)[positions.pop()])] if labels.columns else []
    axes = [("dataset" if len(positions) == 1 else f"axis{k}", p) for k, p in enumerate(positions)]
    table: Columns = {}
    for name, values in (*axes, *named, *keys.items()):
        while name in results or name in table:
            name += "_"
        table[name] = values
    return table | results


def frame(table: Columns, backend: Any) -> Any:
    """The table as a pandas or Polars data frame."""
    plain = {name: v.tolist() if v.dtype == object else v for name, v in table.items()}
    return nw.from_dict(plain, backend=backend).to_native()


def _cell(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float | np.floating) else str(value)


def table(family: str, status: Any, columns_at: Callable[[np.ndarray], Columns]) -> str:
    """A title and the first and last rows, aligned."""
    count, half = math.prod(status.shape), _SHOWN_ROWS // 2
    which = np.arange(count) if count <= _SHOWN_ROWS else np.r_[:half, count - half : count]
    cells = [[name, *map(_cell, values)] for name, values in columns_at(which).items()]
    if len(cells) > _SHOWN_COLUMNS:
        cells[_SHOWN_COLUMNS - 3 : -2] = [["…"] * len(cells[0])]
    if count > _SHOWN_ROWS:
        cells = [[*column[: half + 1], "…", *column[half + 1 :]] for column in cells]
    padded = [[cell.rjust(max(map(len, column))) for cell in column] for column in cells]
    outcome = ", ".join(f"{number:,} {code.name}" for code, number in _tally(status).items())
    title = f"{family} fitted to {count:,} dataset{'s' * (count != 1)}: {outcome}"
    return "\n".join([title, *map("  ".join, zip(*padded, strict=True))])
