"""Data as people hold it gives the result of a clean array, or a message that names the cause."""

import decimal

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest

import expfam_jax as ef

from .accuracy import close

pytestmark = pytest.mark.usefixtures("unoptimized")
GAPPY = [1, 2, None, 4, 8]


@pytest.mark.parametrize(
    "x",
    [
        GAPPY,
        tuple(GAPPY),
        [decimal.Decimal(1), 2, pd.NA, 4.0, np.int8(8)],
        np.array(GAPPY, object),
        np.array(GAPPY, ">f8"),
        np.array(GAPPY, np.float16),
        np.array([8, 4, 2, 1], np.uint8)[::-1],
        np.ma.masked_equal([1, 2, -9, 4, 8], -9),
        pd.Series(GAPPY, dtype="Int64"),
        pd.Series(GAPPY, dtype="Float32"),
        pd.Series(GAPPY, dtype="int64[pyarrow]"),
        pd.Series(GAPPY, dtype="category"),
        pd.Series(GAPPY, dtype=object),
        pd.array(GAPPY, dtype="Int64"),
        pd.Index([1, 2, 4, 8]),
        pl.Series(GAPPY),
        pl.Series(GAPPY, dtype=pl.Decimal(10, 2)),
        lambda: jnp.array([1, 2, 4, 8]),
        lambda: jnp.array([1, 2, 4, 8], jnp.bfloat16),
    ],
    ids=lambda x: f"{type(x).__name__}-{getattr(x, 'dtype', '')}",
)
def test_containers(x):
    fit = ef.fit(ef.poisson, x() if callable(x) else x)
    assert (fit.params["rate"], fit.n) == (3.75, 4)


@pytest.mark.parametrize(
    "x",
    [
        [True, False, True, True],
        np.array([True, False, True, True]),
        pd.Series([True, False, None, True, True], dtype="boolean"),
        pl.Series([True, False, None, True, True]),
    ],
)
def test_booleans(x):
    close(ef.fit(ef.bernoulli, x).params["prob"], 0.75, np.float32)


LABELS = ["b", "a", None, "b", "a", "b"]
NUMBERS = [30, -5, None, 30, -5, 30]


@pytest.mark.parametrize(
    ("by", "groups"),
    [
        (LABELS, ["a", "b"]),
        (["b", "a", np.nan, "b", "a", "b"], ["a", "b"]),
        (pd.Series(LABELS), ["a", "b"]),
        (pd.Series(LABELS, dtype=object), ["a", "b"]),
        (pd.Series(LABELS, dtype=pd.CategoricalDtype(["unused", "a", "b"])), ["a", "b"]),
        (pl.Series(LABELS), ["a", "b"]),
        (pl.Series(LABELS, dtype=pl.Categorical), ["a", "b"]),
        (pl.Series(LABELS, dtype=pl.Enum(["unused", "a", "b"])), ["a", "b"]),
        (np.array(NUMBERS, float), [-5, 30]),
        (np.ma.masked_equal([2**62, -5, 0, 2**62, -5, 2**62], 0), [-5, 2**62]),
        (np.ma.masked_equal([9, 7, 0, 9, 7, 9], 0), [7, 9]),
        ([2**60 + 2, 2**60 + 1, np.nan, 2**60 + 2, 2**60 + 1, 2**60 + 2], [2**60 + 1, 2**60 + 2]),
        (np.array(LABELS, np.dtypes.StringDType(na_object=None)), ["a", "b"]),
        (pd.Series(NUMBERS, dtype="Int64"), [-5, 30]),
        (pl.Series(NUMBERS), [-5, 30]),
        (pl.Series([1.5, 0.5, np.nan, 1.5, 0.5, 1.5]), [0.5, 1.5]),
        (pl.Series([True, False, None, True, False, True]), [False, True]),
        (pd.Series(pd.to_datetime(NUMBERS, unit="D")), list(pd.to_datetime([-5, 30], unit="D"))),
        (pd.DataFrame({"p": LABELS, "q": [1, 2, 3, 1, 2, 1]}), [("a", 2), ("b", 1)]),
        (pl.DataFrame({"p": LABELS, "q": NUMBERS}), [("a", -5), ("b", 30)]),
    ],
)
def test_group_labels(by, groups):
    fit = ef.fit(ef.poisson, [1, 2, 100, 3, 4, 8], by=by)
    assert list(fit.groups) == groups
    assert (fit.params["rate"].tolist(), fit.n.tolist()) == ([3, 4], [2, 3])
    assert fit.to_frame()["rate"].to_list() == [3, 4]


@pytest.mark.parametrize("library", [pd, pl])
def test_the_columns_of_a_frame_are_datasets(library):
    frame = library.DataFrame(
        {"u": [1, 2, 3, 4], "v": [5.0, None, 7, 9], "n": ["y", "x", "y", "x"]}
    )
    table = ef.fit(ef.poisson, frame[["u", "v"]], by=frame["n"]).to_frame()
    assert isinstance(table, library.DataFrame)
    assert list(table.columns) == ["column", "n_", "rate", "rate_stderr", "n", "status"]
    assert [table[c].to_list() for c in ("column", "n_", "rate")] == [
        list("uuvv"),
        list("xyxy"),
        [3, 2, 9, 6],
    ]


def test_axes_and_weights_broadcast():
    x = np.arange(1.0, 25).reshape(2, 3, 4)
    weights = np.array([1, 0, 2])
    close(
        ef.fit(ef.poisson, x, axis=1, weights=weights).params["rate"],
        np.average(x, 1, weights),
        np.float32,
    )
    close(ef.fit(ef.poisson, x, axis=-3).params["rate"], x.mean(0), np.float32)
    close(
        ef.fit(ef.poisson, [1, 2, 4], weights=[weights, [1, 1, 1]]).params["rate"],
        [3, 7 / 3],
        np.float32,
    )
    assert ef.fit(ef.poisson, [[1], [3]], axis=0).params["rate"].tolist() == [2]
    vectors = np.random.default_rng(0).normal(size=(9, 2, 3))
    close(
        ef.fit(ef.multivariate_normal, vectors, axis=0).params["loc"], vectors.mean(0), np.float32
    )


def test_rows_without_weight_are_not_read():
    fit = ef.fit(ef.gamma, [1, 2, 4, 8, -1, np.inf, 0, 5], weights=[1, 1, 1, 1, 0, 0, 0, np.nan])
    close([fit.params["shape"], fit.n], [1.92277099, 4], np.float32)
    sentinel = ef.fit(ef.normal, np.float32([1e35, 1, 3]), weights=[0, 1, 1])
    close(
        [sentinel.params["scale"], sentinel.log_likelihood()],
        [1, -1 - np.log(2 * np.pi)],
        np.float32,
    )


def test_nothing_to_fit():
    with pytest.warns(ef.FitWarning, match="EMPTY"):
        assert ef.fit(ef.gamma, []).status == ef.Status.EMPTY
    for fit in (
        ef.fit(ef.gamma, np.ones((0, 5))),
        ef.fit(ef.gamma, [], by=[]),
        ef.fit(ef.gamma, [1], by=[None]),
    ):
        assert fit.stderr()["shape"].shape == (0,) and len(fit.to_frame()) == 0


@pytest.mark.parametrize("size", [4, 40_000])
def test_changing_the_data_afterwards_changes_nothing(size):
    x = np.resize([1.0, 3], size)
    fit = ef.fit(ef.exponential, x)
    x[:] = 100
    close(fit.log_likelihood(), -size * (1 + np.log(2)), np.float32)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ef.fit("gamma", [1, 2]), TypeError, "needs a family"),
        (lambda: ef.fit(ef.gamma, 1.0), ValueError, r"needs \(\*batch, n\)"),
        (lambda: ef.fit(ef.dirichlet, [0.5, 0.5]), ValueError, r"\(\*batch, n, d\)"),
        (lambda: ef.fit(ef.gamma, np.ones((5, 1))), ValueError, "ambiguous: pass axis"),
        (lambda: ef.fit(ef.gamma, [1, 2], axis=1), ValueError, "no observation axis"),
        (lambda: ef.fit(ef.gamma, pd.DataFrame({"a": [1]}), axis=1), ValueError, "rows are always"),
        (lambda: ef.fit(ef.gamma, [[1, 2], [3]]), ValueError, "by="),
        (lambda: ef.fit(ef.gamma, ["1", "2"]), TypeError, "real numbers"),
        (lambda: ef.fit(ef.gamma, [1j, 2]), TypeError, "real numbers"),
        (lambda: ef.fit(ef.gamma, pl.LazyFrame({"a": [1]})), TypeError, "not LazyFrame"),
        (lambda: ef.fit(ef.gamma, {"a": 1}), TypeError, "real numbers"),
        (lambda: ef.fit(ef.gamma, pl.DataFrame({"id": ["a"]})), TypeError, "column 'id'"),
        (
            lambda: ef.fit(ef.categorical, pd.Series(["a"], dtype="category")),
            TypeError,
            "code categ",
        ),
        (lambda: ef.fit(ef.gamma, pd.Series(pd.to_timedelta([1, 2]))), TypeError, "durations"),
        (lambda: ef.fit(ef.gamma, [1, 2], weights=[1, -1]), ValueError, "must not be negative"),
        (lambda: ef.fit(ef.gamma, [1, 2], weights=[1, 1, 1]), ValueError, r"weights \(3,\)"),
        (lambda: ef.fit(ef.gamma, [1, 2], weights=[[1], [2]]), ValueError, "weights.*ambiguous"),
        (lambda: ef.fit(ef.gamma, [1, 2], by=[1]), ValueError, "1 labels"),
        (lambda: ef.fit(ef.gamma, [1, 2], by="plane"), TypeError, "labels themselves"),
        (lambda: ef.fit(ef.gamma, [1, 2], by=[1, "a"]), TypeError, "sorted together"),
        (lambda: ef.fit(ef.gamma, [1, 2], by=[0, 2], num_groups=2), ValueError, "id 2"),
        (
            lambda: ef.fit(ef.gamma, pd.Series([1, 2]), by=pd.Series([0, 1], [1, 0])),
            ValueError,
            "indexes",
        ),
        (lambda: ef.fit(ef.weibull, [1, 2]), ValueError, r"weibull.given\(shape=...\)"),
        (lambda: ef.fit(ef.poisson.given(rate=1), [1, 2]), ValueError, "none is left"),
        (lambda: ef.fit(ef.categorical, [0, 10**9]), ValueError, "1,000,000 categories"),
        (lambda: ef.gamma(2, 3), TypeError, "by name: shape, rate or scale"),
        (lambda: ef.gamma(shape=2), TypeError, "needs rate or scale"),
        (lambda: ef.gamma(shape=2, rat=3), TypeError, "no parameter 'rat'"),
        (lambda: ef.gamma(shape=2, rate=3, scale=1), TypeError, "already has rate"),
        (lambda: ef.gamma(shape=[1, 2], rate=[1, 2, 3]), ValueError, "do not broadcast"),
        (lambda: ef.binomial.given(trials=2.5), ValueError, "trials must be in"),
        (lambda: ef.categorical(probs=[0.5, 0.6]), ValueError, "simplex"),
        (lambda: ef.dirichlet(concentration=2.0), ValueError, "must end in"),
        (
            lambda: ef.multivariate_normal(loc=[0, 0], covariance=np.eye(3)),
            ValueError,
            "must end in",
        ),
        (
            lambda: ef.multivariate_normal(loc=[0, 0], covariance=[[1, 2], [2, 1]]),
            ValueError,
            "definite",
        ),
        (lambda: ef.dirichlet(concentration=[1, 2]).log_prob([1.0]), ValueError, "event shape"),
        (lambda: ef.poisson(rate=1).kl(ef.exponential(rate=1)), TypeError, "one family"),
        (lambda: ef.laplace(loc=0, scale=1).kl(ef.laplace(loc=1, scale=1)), ValueError, "same loc"),
        (lambda: ef.normal.from_natural(1.0), ValueError, "structure"),
    ],
)
def test_bad_input_names_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_unused_rows_add_no_category():
    for options in ({"by": [*"aaaa", None]}, {"weights": [1, 1, 1, 1, 0]}):
        probs = ef.fit(ef.categorical, [0, 1, 1, 2, 7], **options).params["probs"]
        assert probs.ravel().tolist() == [0.25, 0.5, 0.25]


def test_a_column_of_vectors():
    x = np.random.default_rng(0).dirichlet([1, 2, 3], 9)
    expected = ef.fit(ef.dirichlet, x).params["concentration"]
    for column in (pl.Series(x.tolist()), pd.Series(x.tolist())):
        close(ef.fit(ef.dirichlet, column).params["concentration"], expected, np.float32)
