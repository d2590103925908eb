"""Keep what is derived from factors between requests, and still follow an edit in place.

An edit cannot be seen without reading every value. But only someone who holds the array can make
one, so an estimator lends its factors out, and nothing is kept while a loan lasts.
"""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np

Value = TypeVar("Value")


class _Token:
    """Stands for an array's values between two loans."""


# Both are keyed by the id of the model's own array, which an entry's holders keep alive.
_LOANS: WeakValueDictionary[int, np.ndarray] = WeakValueDictionary()
_TOKENS: WeakValueDictionary[int, _Token] = WeakValueDictionary()


def lend(factors: np.ndarray, *, for_good: bool = False) -> np.ndarray:
    """Return an array with the same memory. A user's own array is lent for good, as itself."""
    # NumPy bases a view on the first array that is no view of another. Through a memoryview, that
    # is the loan, which then lasts as long as any view of it.
    loan = _LOANS.setdefault(id(factors), factors if for_good else np.asarray(factors.data))
    _TOKENS.pop(id(factors), None)
    return loan


class Derived:
    """A cache of values that depend on one array of factors."""

    def __init__(self, factors: np.ndarray) -> None:
        self._factors = factors
        self._kept: tuple[_Token, dict[Hashable, Any]] = _Token(), {}

    def get(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Return a value, which is computed again if the factors may have changed."""
        address = id(self._factors)
        token, values = self._kept
        if token is not _TOKENS.get(address):
            # In this order, a loan that another thread makes meanwhile is seen or voids the token.
            token = _TOKENS.setdefault(address, _Token())
            if address in _LOANS:
                return compute()
            values = {}
            self._kept = token, values
        if key not in values:
            values.setdefault(key, compute())
        return values[key]  # type: ignore[no-any-return]
