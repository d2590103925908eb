"""The dense part of a score, which is all but the links and the own items, as rows to multiply."""

import numpy as np

from .model import Model
from .predictor import Predictor, Request
from .term import FALLBACK


def item_rows(model: Model, list_type: str) -> np.ndarray:
    """Return a row for each item. Its last column is for the users who get the popular items."""
    rows = model.score(list_type).served(model.factors.items).rows()
    popularity = model.score(FALLBACK)
    assert popularity.shifts is not None
    return np.hstack([rows, popularity.shifts[:, None]], dtype=np.float32)


def user_rows(predictor: Predictor, request: Request) -> np.ndarray:
    """Return a row for each of a request's users."""
    (users, lacks_vector), model = predictor.users_of(request), predictor.model
    vectors, places = model.score(request.list_type).vectors(users)
    rows = np.hstack([vectors[places], lacks_vector[:, None]], dtype=np.float32)
    leanings, _ = model.score(FALLBACK).vectors(users.take(np.flatnonzero(lacks_vector)))
    rows[lacks_vector, :-1] = np.pad(leanings, [(0, 0), (vectors.shape[1] - leanings.shape[1], 0)])
    return rows
