"""Give each fold of a cross-validation the whole of a table of features."""

import traceback
from typing import Any

import numpy as np


def _length(table: Any) -> int | None:
    return table.shape[0] if getattr(table, "shape", ()) else None


def unsplit(name: str, given: Any) -> Any:
    """Return an argument of ``fit`` as it was before any cross-validation took some of its rows.

    scikit-learn splits every argument that has as many rows as ``X``, and has no way to exempt
    one. The whole is still among the arguments of the fold's job, further up the stack.
    """
    if _length(given) is None:
        return given
    for frame, _ in traceback.walk_stack(None):
        if frame.f_globals.get("__name__") == "sklearn.utils.parallel":
            job = frame.f_locals.get("kwargs", {})
            for key, whole in (job.get("fit_params") or {}).items():
                is_ours = key.rpartition("__")[2] == name and _length(whole) is not None
                if is_ours and _length(given) == np.size(job.get("train")) < whole.shape[0]:
                    given = whole
    return given
