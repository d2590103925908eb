"""What is kept of forgotten ids, so that they stay out: salted digests, and never the ids."""

import hashlib
import secrets
from dataclasses import dataclass, field

import numpy as np

from .stored import Reader, require

NEVER = float(np.finfo(float).max)


_SALT_BYTES = 16


def _new_salt() -> np.ndarray:
    return np.frombuffer(secrets.token_bytes(_SALT_BYTES), np.uint8)


@dataclass(frozen=True, eq=False)
class Erased:
    """The forgotten users, or the forgotten items."""

    salt: np.ndarray = field(default_factory=_new_salt)
    digests: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # sorted
    reopenings: np.ndarray = field(default_factory=lambda: np.empty(0))  # When events count again.

    @classmethod
    def read(cls, stored: Reader) -> "Erased":
        digests = stored.array("digests", np.int64, -1)
        require((digests[1:] > digests[:-1]).all(), "forgotten ids")
        salt = stored.array("salt", np.uint8, _SALT_BYTES)
        return cls(salt, digests, stored.array("reopenings", float, len(digests)))

    def _digests_of(self, ids: np.ndarray) -> np.ndarray:
        # 17850.0 is the id 17850. Unlike str, ascii can encode any text.
        texts = (ascii(str(int(id_) if isinstance(id_, float) else id_)) for id_ in ids.tolist())
        key = self.salt.tobytes()
        each = (hashlib.blake2b(text.encode(), digest_size=8, key=key).digest() for text in texts)
        return np.frombuffer(b"".join(each), "<i8")

    def reopening_of(self, ids: np.ndarray) -> np.ndarray:
        """Return the first time at which each id's events count; minus infinity for most."""
        digests = self._digests_of(ids)
        times = np.full(len(ids), -np.inf)
        is_erased = np.isin(digests, self.digests)
        times[is_erased] = self.reopenings[np.searchsorted(self.digests, digests[is_erased])]
        return times

    def holds(self, ids: np.ndarray) -> np.ndarray:
        return self.reopening_of(ids) > -np.inf

    def with_ids(self, ids: np.ndarray, reopenings: np.ndarray) -> "Erased":
        """Return these and some more. Of an id's two times, the later holds."""
        every = np.append(self.digests, self._digests_of(ids))
        digests, places = np.unique(every, return_inverse=True)
        times = np.full(len(digests), -np.inf)
        np.maximum.at(times, places, np.append(self.reopenings, reopenings))
        return Erased(self.salt, digests, times)

    def without(self, ids: np.ndarray) -> "Erased":
        is_kept = np.isin(self.digests, self._digests_of(ids), invert=True)
        return Erased(self.salt, self.digests[is_kept], self.reopenings[is_kept])
