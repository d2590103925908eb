"""Read one column of a feature table: as words and entries, as numbers, or as embeddings."""

import contextlib
import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import HashingVectorizer

from .._kernels.sparse import make_csr, subsample
from .amounts import BARE, Style, read_amount, read_numbers, style_of
from .checks import warn
from .columns import Column, distinct_values, number_values
from .times import is_date, read_dates, read_times

COLUMN_KINDS = TEXT, FLAG, NUMBER, DATE, EMBEDDING = "text", "flag", "number", "date", "embedding"
N_CODES = 2**31 - 1
# Unlike \w, this keeps the combining marks that many scripts spell with.
_WORD = re.compile(r"[^\s!-/:-@\[-`{-\xbf\u060c\u0964\u2000-\u206f\u3000-\u3004\u3008-\u3020]+")
# Thai, Lao, Burmese, Khmer, Japanese and Chinese put no spaces between words.
_UNSPACED = re.compile(r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]+")
_SEPARATORS = str.maketrans(dict.fromkeys("[](),|", " "))
_LONGEST_ENTRY = 6  # In words. A longer one is prose.
N_BINS, _N_COARSE = 16, 4
# As long as a few rare words, so that an embedding and a text count alike.
_EMBEDDING_LENGTH = 10.0
# A column of true and false, such as a one-hot one, is a flag if at most this share is true. Its
# false cells are then no features, which keeps thousands of such columns sparse.
_FLAG_SHARE = 0.25
_SAMPLE, _DATES_SAMPLE = 500, 25

# From here on, float64 merges whole numbers, which may be codes.
_INEXACT = 2**53
# Nothing is kept of users' profiles that fewer than this many of them share.
FEWEST_SHARING = 5


def may_be_lists(texts: list[str], style: Style) -> bool:
    """Say whether numbers such as 3,17 or 101,205 could as well be the ids of tags."""
    is_bare = not style.unit and not any(re.search(r"\d[.'\s]\d", text) for text in texts)
    return is_bare and sum("," in text for text in texts) > len(texts) / 10


@dataclass(frozen=True, eq=False)
class Kind:
    """How a column is read. The fit decides it, so that later tables are read alike."""

    name: str  # One of COLUMN_KINDS.
    numbers: np.ndarray  # The edges of the bins, or the mean embedding.
    day_first: bool | None = None
    style: Style = BARE


def _cells(column: Column) -> np.ndarray:
    """Return one object for each row. As an array, a struct would lose the names of its fields."""
    dtype: Any = column.dtype
    if nw.Struct in (dtype, getattr(dtype, "inner", None)):
        return np.fromiter(column.to_list(), object, len(column))
    return np.asarray(column.to_numpy())


def _field(name: object, value: Any) -> str:
    """Return the words of a dict's entry. A number or a truth says nothing without its name."""
    if isinstance(value, bool | np.bool_):
        return str(name) * bool(value)
    return f"{name} {_text(value)}" if isinstance(value, Real) else _text(value)


def _text(cell: Any) -> str:
    if type(cell) is str:
        return cell
    if isinstance(cell, Mapping):
        return "|".join(_field(name, value) for name, value in cell.items() if value is not None)
    if isinstance(cell, list | tuple | set | frozenset | np.ndarray):
        return "|".join(_text(entry) for entry in cell if entry is not None)
    return str(cell).removesuffix(".0") if isinstance(cell, float | np.floating) else str(cell)


def distinct_per_owner(column: Column, owners: np.ndarray) -> Column:
    """Return the cells that have a value, each once for its owner, whatever the rows' order."""
    rows = np.flatnonzero(~column.is_null().to_numpy())
    if len(rows) == 0 or np.diff(owners[rows]).all():
        return column
    texts = np.array(list(map(_text, _cells(column[rows]))), object)
    keys = owners[rows].astype(np.int64) << 32 | np.unique(texts, return_inverse=True)[1]
    return column[rows[np.unique(keys, return_index=True)[1]]]


def _tokens(entry: str) -> Iterator[str]:
    """Yield a category or an entry of a list, and its words."""
    words = _WORD.findall(entry)
    if 1 < len(words) <= _LONGEST_ENTRY:
        yield " ".join(words)
    bare = entry.strip().strip("[]'\"")
    if bare and (not words or bare[-1] in "+-#"):  # Such as C++, A- and a lone symbol.
        yield bare
    yield from words
    for run in () if entry.isascii() else _UNSPACED.findall(entry):
        yield from map("".join, pairwise(run))


def _vector(cell: Any) -> np.ndarray:
    """Return a cell's numbers, whatever their nesting; none if it holds anything else."""
    if isinstance(cell, str):
        cell = cell.translate(_SEPARATORS).split()
    with contextlib.suppress(ValueError, TypeError, KeyError):
        is_wrapped = len(cell) == 1 and not np.isscalar(cell[0])
        return _vector(cell[0]) if is_wrapped else np.asarray(cell, np.float32).ravel()
    return np.empty(0, np.float32)


def _mean_embedding(sample: Column) -> np.ndarray | None:
    """Return the mean, if nine tenths of the cells are vectors, and all those have one length."""
    vectors = [vector for cell in _cells(sample) if len(vector := _vector(cell))]
    if len(vectors) < 0.9 * len(sample) or len({len(vector) for vector in vectors}) > 1:
        return None
    values = np.nan_to_num(np.array(vectors), posinf=0, neginf=0)
    are_tags = (values % 1 == 0).all() and values.min() >= 0 and values.max() > 1
    return None if are_tags or values.shape[1] < 2 else np.asarray(values.mean(axis=0, dtype=float))


def _has_content(cell: Any) -> bool:
    if isinstance(cell, str):
        return bool(cell.strip())
    return not isinstance(cell, list | dict | np.ndarray) or len(cell) > 0


def _filled(column: Column) -> tuple[np.ndarray, Column]:
    """Return the rows that have a value, and those values."""
    rows = np.flatnonzero(~column.is_null().to_numpy())
    is_plain = column.dtype.is_numeric() or column.dtype.is_temporal() or column.dtype == nw.Boolean
    if len(rows) and not is_plain:
        cells = _cells(column[rows])
        rows = rows[np.fromiter(map(_has_content, cells), bool)]
    return rows, column[rows]


def _truths(column: Column) -> np.ndarray:
    """Return 1 for a cell that is true, 0 for one that is false, and any other number otherwise."""
    if column.dtype.is_numeric() or column.dtype == nw.Boolean:
        return column.to_numpy().astype(float)
    words = {"true": 1.0, "1": 1.0, "false": 0.0, "0": 0.0}
    return np.array([words.get(_text(c).strip().casefold(), np.nan) for c in _cells(column)])


def _is_flag(column: Column) -> bool:
    if not np.isin(_truths(column[:1]), (0, 1)).all():
        return False
    truths = _truths(column)
    return bool(np.isin(truths, (0, 1)).all() and 0 < truths.mean() <= _FLAG_SHARE)


def _dates(column: Column, day_first: bool | None) -> tuple[np.ndarray, bool | None]:
    """Return seconds, with NaN for a cell that is no date, and whether the day comes first."""
    if column.dtype in (nw.Date, nw.Datetime):
        return read_times(column)[0], day_first
    values, codes = distinct_values(column)
    texts = [_text(value).strip() for value in values]
    seconds = np.full(len(values), np.nan)
    if dated := [place for place, text in enumerate(texts) if is_date(text)]:
        seconds[dated], _, day_first = read_dates([texts[place] for place in dated], day_first)
    return seconds[codes], day_first


def _are_dates(sample: Column) -> bool:
    """Say whether most cells are dates. Digits alone may as well be codes."""
    if sample.dtype in (nw.Date, nw.Datetime):
        return True
    texts = [_text(cell).strip() for cell in subsample(_cells(sample), _DATES_SAMPLE)]
    return 2 * sum(not text.isdigit() and is_date(text) for text in texts) > len(texts)


def _numbers(column: Column, kind: Kind) -> np.ndarray:
    if kind.name == DATE:
        return _dates(column, kind.day_first)[0]
    if column.dtype.is_numeric() or column.dtype == nw.Duration:
        return read_numbers(column, "feature")
    cells = _cells(column)
    styles = (kind.style if isinstance(cell, str) else BARE for cell in cells)
    return np.array(list(map(read_amount, map(_text, cells), styles)), np.float64)


def _as_numbers(sample: Column) -> Kind | None:
    """Return the kind of a column that is nine tenths numbers."""
    texts = [cell for cell in _cells(sample) if isinstance(cell, str)]
    kind = Kind(NUMBER, np.empty(0), style=style_of(texts))
    if sample.dtype in (nw.Date, nw.Datetime) or np.isfinite(_numbers(sample, kind)).mean() < 0.9:
        return None
    if not may_be_lists(texts, kind.style):
        return kind
    example = next(text for text in texts if "," in text)
    warn(
        f"The column {sample.name!r} has cells such as {example!r}, which are read as lists. If "
        "they are numbers, convert them. If not, join their entries by '|'."
    )
    return None


def round_edges(edges: np.ndarray) -> np.ndarray:
    """Return the edges of bins, each moved up to a round number that says little of any one row."""
    distinct, places = np.unique(edges, return_inverse=True)
    gaps = np.diff(distinct, append=distinct[-1] + (np.ptp(distinct) / N_BINS or 1))
    steps = np.exp2(np.floor(np.log2(np.maximum(gaps, 1e-300) / 2)))
    # The third keeps an edge from being anybody's whole number by chance.
    return np.asarray(((np.ceil(distinct / steps) + 1 / 3) * steps)[places])


def kind_of(column: Column, is_personal: bool) -> Kind:
    """Return how to read a column, from what it holds."""
    _, column = _filled(column)
    if len(column) < (FEWEST_SHARING if is_personal else 1):
        return Kind(TEXT, np.empty(0))
    if _is_flag(column):
        return Kind(FLAG, np.empty(0))
    sample = column[subsample(np.arange(len(column)), _SAMPLE)]
    if (kind := _as_numbers(sample)) is None:
        if not column.dtype.is_temporal() and (mean := _mean_embedding(sample)) is not None:
            return Kind(EMBEDDING, mean)
        if column.dtype.is_nested() or not _are_dates(sample):
            return Kind(TEXT, np.empty(0))
        try:
            kind = Kind(DATE, np.empty(0), _dates(column, None)[1])
        except ValueError as error:  # They may as well be versions or sizes.
            warn(f"The column {column.name!r} is read as text, and not as dates. {error}")
            return Kind(TEXT, np.empty(0))
    values = _numbers(column, kind)
    edges = np.quantile(values[np.isfinite(values)], np.arange(1, N_BINS) / N_BINS, method="lower")
    return replace(kind, numbers=round_edges(edges) if is_personal else edges)


def _hash(texts: list[str], analyzer: Any) -> csr_array:
    places, codes = number_values(texts)
    vectorizer = HashingVectorizer(
        analyzer=analyzer, n_features=N_CODES, binary=True, norm=None, dtype=np.float32
    )
    return csr_array(vectorizer.transform(places.tolist() or [""]))[codes]


def _texts(column: Column) -> csr_array:
    places, codes = number_values(map(_text, _cells(column)))
    cells = (unicodedata.normalize("NFKC", cell).casefold() for cell in places)
    lists = [cell.replace(",", "|").replace(";", "|") for cell in cells]
    by_entry = _hash("|".join(lists).split("|"), _tokens)
    indptr = by_entry.indptr[np.cumsum([0, *(1 + each.count("|") for each in lists)])]
    by_cell = make_csr(by_entry.data, by_entry.indices, indptr, (len(lists), N_CODES))
    by_cell.sum_duplicates()
    return by_cell.sign()[codes]


def _embeddings(column: Column, mean: np.ndarray) -> csr_array:
    values = np.empty((len(column), len(mean)), np.float32)
    for row, cell in enumerate(_cells(column)):
        if (size := len(vector := _vector(cell))) > 1 and size != len(mean):
            raise ValueError(f"an embedding has {size} numbers, and the others {len(mean)}")
        values[row] = vector - mean if size > 1 else 0
    values[~np.isfinite(values).all(axis=1)] = 0
    values *= (_EMBEDDING_LENGTH / (np.linalg.norm(values, axis=1) + 1e-30))[:, None]
    return sparse.csr_array(values)


def read_column(column: Column, kind: Kind) -> tuple[np.ndarray, list[csr_array]]:
    """Return some rows, and their codes in one or two groups.

    A number is its coarse and its fine bin and, since it may be a brand's code, its exact value.
    """
    rows, column = _filled(column)
    if len(rows) == 0:
        return rows, []
    if kind.name == TEXT:
        return rows, [_texts(column)]
    if kind.name == FLAG:
        rows = rows[_truths(column) > 0]
        return rows, [csr_array(np.ones((len(rows), 1), np.float32))]
    if kind.name == EMBEDDING:
        return rows, [_embeddings(column, kind.numbers)]
    values = _numbers(column, kind)
    filled = np.flatnonzero(np.isfinite(values))
    rows, values = rows[filled], values[filled]
    fine = np.searchsorted(kind.numbers, values)
    codes = np.column_stack([fine * _N_COARSE // N_BINS, _N_COARSE + fine]).ravel()
    ones, shape = np.ones(len(codes), np.float32), (len(rows), _N_COARSE + N_BINS)
    bins = make_csr(ones, codes, range(0, len(codes) + 1, 2), shape)
    texts = [f"{value:.6g}" if value % 1 else f"{value:.0f}" for value in values.tolist()]
    if len(long := np.flatnonzero(np.abs(values) >= _INEXACT)):
        for place, cell in zip(long, column[filled[long]].to_list(), strict=True):
            texts[place] = str(cell).strip() if str(cell).strip().isdigit() else texts[place]
    return rows, [bins, _hash(texts, str.split)]
