"""Let fits and updates of one estimator take turns, so that none of them is lost."""

import os
import threading
from weakref import WeakKeyDictionary

# Kept outside the estimators, which must stay fit to copy and to pickle.
_LOCKS: WeakKeyDictionary[object, threading.RLock] = WeakKeyDictionary()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_LOCKS.clear)  # A lock's holder does not survive a fork.


def lock_of(estimator: object) -> threading.RLock:
    """Return the lock to hold while an estimator's next model is made. Serving needs none."""
    return _LOCKS.setdefault(estimator, threading.RLock())
