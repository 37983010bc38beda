"""What became of a fit."""

import enum


class Status(enum.IntEnum):
    """The outcome for one dataset. `fit.status` holds these as integers.

    >>> Status(3).name
    'BOUNDARY'
    """

    OK = 0
    EMPTY = 1
    OUT_OF_SUPPORT = 2
    BOUNDARY = 3
    SINGULAR = 4
    NOT_CONVERGED = 5

    @property
    def reason(self) -> str:
        """What the status means, in a phrase."""
        return _REASONS[self]


_REASONS = {
    Status.OK: "fitted",
    Status.EMPTY: "no observation is left once missing values and zero weights are set aside",
    Status.OUT_OF_SUPPORT: "a value is infinite or one that the family cannot produce",
    Status.BOUNDARY: "no interior maximum to working precision, as with constant data",
    Status.SINGULAR: "the data do not identify the parameters",
    Status.NOT_CONVERGED: "the maximum was not found to working precision; try float64",
}
