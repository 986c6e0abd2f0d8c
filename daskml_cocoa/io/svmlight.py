"""Read LIBSVM files in parallel, by byte range."""

from collections.abc import Sequence
from functools import partial
from numbers import Integral
from operator import getitem
from typing import Literal, NamedTuple

import dask
import dask.array as da
import numpy as np
import scipy.sparse as sp
from dask.base import tokenize

from daskml_cocoa._files import Location, StorageOptions, shown
from daskml_cocoa._typing import Array, Matrix

from .svmlight_parser import MAX_INDEX, MalformedLine, ParsedLines, parse
from .svmlight_spans import Span, find_spans


class Summary(NamedTuple):
    """What the first pass learns of a span."""

    n_lines: int
    n_rows: int
    lowest: int
    highest: int

    @classmethod
    def of(cls, rows: ParsedLines) -> "Summary":
        lowest, highest = rows.indices.min(initial=MAX_INDEX), rows.indices.max(initial=-1)
        return cls(rows.n_lines, len(rows.labels), int(lowest), int(highest))


def read_svmlight(
    path: Location | Sequence[Location],
    n_features: int | None = None,
    zero_based: bool | Literal["auto"] = "auto",
    blocksize: int | str | None = "32 MiB",
    storage_options: StorageOptions = None,
    query_id: bool = False,
) -> tuple[da.Array, ...]:
    """Read files in the LIBSVM (svmlight) format as Dask arrays.

    The call makes one parallel pass over the files, which checks every line and finds the
    shape and the index base. The arrays are lazy, and read the files again when computed.

    Parameters
    ----------
    path : str, path-like or list of them
        Files, globs or fsspec URLs that every worker can open. A glob's files are read in
        sorted order, without hidden ones. Names that end in ``.gz``, ``.bz2``, ``.xz``, ``.lz4``
        or ``.zip`` are decompressed.
    n_features : int, optional
        The width of `X`; by default, the least that holds every file. Give the training
        width when you read a test set.
    zero_based : bool or "auto", default="auto"
        Whether the first column has index 0 or 1. ``"auto"`` means 0 if any file uses index 0,
        and otherwise 1. With `n_features`, files that would fit either way are refused.
    blocksize : int, str or None, default="32 MiB"
        Bytes of text in a block. ``None`` makes each file one block. So does compression, or a
        server that gives no size or no byte ranges.
    storage_options : dict, optional
        For the fsspec filesystem, such as credentials or ``{"headers": ...}`` for HTTP.
    query_id : bool, default=False
        Also return the number after each line's ``qid:``, for `GBDTRanker`.

    Returns
    -------
    X : dask.array.Array of shape (n_samples, n_features)
        Blocks of rows, each a float64 ``scipy.sparse.csr_array``.
    y : dask.array.Array of shape (n_samples,)
        The labels as float64, chunked like `X`.
    qid : dask.array.Array of shape (n_samples,)
        Only if `query_id` is true: the query ids as int64, chunked like `X`.

    Raises
    ------
    ValueError
        For a malformed line or an index past `n_features`, naming the file and the line. Also if
        `zero_based` is needed.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from daskml_cocoa import read_svmlight
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = pathlib.Path(folder, "train.svm").write_text("+1 1:0.5 3:2\\n-1 2:1\\n")
    ...     X, y = read_svmlight(f"{folder}/*.svm")
    ...     print(X.compute().toarray().tolist(), y.compute())
    [[0.5, 0.0, 2.0], [0.0, 1.0, 0.0]] [ 1. -1.]
    """
    if zero_based not in (True, False, "auto"):
        raise ValueError(f"zero_based must be True, False or 'auto', not {zero_based!r}.")
    if n_features is not None and not (
        isinstance(n_features, Integral) and 0 < n_features <= MAX_INDEX + 1
    ):
        raise ValueError(f"n_features must be from 1 to {MAX_INDEX + 1}, not {n_features!r}.")
    if da.array_expr_enabled():
        raise ValueError(
            'read_svmlight cannot build arrays under Dask\'s setting "array.query-planning". Turn '
            "it off before dask.array is imported, as with DASK_ARRAY__QUERY_PLANNING=False."
        )
    spans = find_spans(path, blocksize, storage_options)

    base = 1 if zero_based in (False, "auto") else 0
    highest = MAX_INDEX if n_features is None else min(n_features - 1 + base, MAX_INDEX)
    summaries = _scan(spans, 0 if zero_based else 1, highest, query_id)
    if zero_based == "auto" and any(summary.lowest == 0 for summary in summaries):
        base = 0
    width = max(1, *(summary.highest + 1 - base for summary in summaries))
    if n_features is not None and width > n_features:
        _scan(spans, base, n_features - 1 + base)  # only now is the limit known: find the line
    if zero_based == "auto" and base == 1 and n_features is not None:
        _check_starts_at_1(max(summary.highest for summary in summaries), n_features)

    filled = [pair for pair in zip(spans, summaries, strict=True) if pair[1].n_rows]
    if not filled:
        raise ValueError(
            f"{shown(spans[0].path)} has no rows, only blank lines or comments. Check the path."
        )
    return _lazy_arrays(filled, base, int(n_features or width), query_id)


def _check_starts_at_1(highest: int, n_features: int) -> None:
    """A width means that the columns must match other data's, which a guess could shift."""
    if 0 < highest < n_features:
        raise ValueError(
            f"The files use neither index 0 nor index {n_features}, so with n_features="
            f"{n_features} their first column could be index 0 or 1. Pass zero_based=False if "
            "indices start at 1, as LIBSVM's and Spark's do, or zero_based=True if they start at "
            "0, as those of scikit-learn's dump_svmlight_file do."
        )


def _scan(spans: list[Span], lowest: int, highest: int, query_id: bool = False) -> list[Summary]:
    """Summarise each span in parallel, and raise here for the first bad line."""
    tasks = [
        dask.delayed(partial(scan_svmlight, span, lowest, highest, query_id))() for span in spans
    ]
    summaries = dask.compute(*tasks)
    lines_before = 0
    for span, summary in zip(spans, summaries, strict=True):
        if span.start == 0:
            lines_before = 0
        if isinstance(summary, MalformedLine):
            line, cause = summary.args
            raise ValueError(f"{shown(span.path)}, line {lines_before + line}: {cause}.")
        if isinstance(summary, Exception):
            raise ValueError(
                f"{shown(span.path)} cannot be read ({summary}). Check that it is complete, that "
                "its ending names its compression, and that every worker can open it."
            ) from summary
        lines_before += summary.n_lines
    return list(summaries)


def scan_svmlight(span: Span, lowest: int, highest: int, query_id: bool) -> Summary | Exception:
    try:
        text = span.read()
    except MemoryError:
        raise
    except Exception as error:  # each codec and filesystem has its own, and not all of them pickle
        return OSError(f"{type(error).__name__}: {error}")
    try:
        return Summary.of(parse(text, lowest, highest, query_id))
    except MalformedLine as error:
        return error


def _lazy_arrays(
    spans: list[tuple[Span, Summary]], base: int, width: int, query_id: bool
) -> tuple[da.Array, ...]:
    contents = [(s.path, s.version, s.start, s.stop, *summary) for s, summary in spans]
    token = tokenize(contents, base, width, query_id)
    load = partial(_load, base=base, width=width, query_id=query_id)
    blocks = {
        (f"read-svmlight-{token}", k): (partial(load, *pair),) for k, pair in enumerate(spans)
    }
    rows = tuple(summary.n_rows for _, summary in spans)
    metas = {"X": sp.csr_array((0, 0)), "y": np.empty(0), "qid": np.empty(0, np.int64)}
    arrays = []
    for place, (part, meta) in enumerate(list(metas.items())[: 3 if query_id else 2]):
        name, across = f"svmlight-{part}-{token}", (0,) * (meta.ndim - 1)
        own = {(name, k, *across): (getitem, key, place) for k, key in enumerate(blocks)}
        arrays.append(da.Array(blocks | own, name, (rows, (width,))[: meta.ndim], meta=meta))
    return tuple(arrays)


def _load(
    span: Span, expected: Summary, base: int, width: int, query_id: bool
) -> tuple[Matrix, Array, Array]:
    rows = parse(span.read(), query_id=query_id)
    if Summary.of(rows) != expected:
        raise ValueError(
            f"{shown(span.path)} changed after read_svmlight was called. Call it again."
        )
    indptr = rows.indptr.astype(np.int32 if len(rows.values) <= MAX_INDEX else np.int64)
    shape = (expected.n_rows, width)
    X = sp.csr_array((rows.values, rows.indices - base, indptr), shape)
    return X, rows.labels, rows.query_ids
