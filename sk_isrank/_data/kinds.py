"""Read a column of kinds of event, and the parameters that say what each kind is."""

import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np

from .._kernels.caching import cached_attribute
from .checks import warn
from .columns import Column, Table, as_table, distinct_values, get_column, refuse_blank
from .stored import Reader, from_json_array, require, to_json_array

# A kind's role. Every term learns from the first two. A misleading kind tells only of its own item.
TARGET, INTEREST, MISLEADING, NEGATIVE = range(4)


# Each kind has weights of its own, which the held-out events must choose.
MAX_KINDS = 32

# Two names that are this alike, by the ratio of difflib, may be one with a slip.
_ALIKE = 0.75

KindNames = Any  # One kind, a collection of kinds, or None.


@dataclass(frozen=True, eq=False)
class Kinds:
    """The kinds of a log's events. The first is a target."""

    encoded_names: np.ndarray  # As JSON, so that they are stored like any array.
    roles: np.ndarray

    @classmethod
    def read(cls, stored: Reader) -> "Kinds":
        roles = stored.array("roles", np.int64, -1, low=TARGET, high=NEGATIVE)
        kinds = cls(stored.array("encoded_names", np.uint8, -1), roles)
        require(0 < len(set(kinds.names)) == len(roles) <= MAX_KINDS, "kinds")
        require(roles[0] == TARGET, "kinds")
        return kinds

    @cached_attribute
    def names(self) -> list[str]:
        """Their names, without capitals or outer spaces."""
        return list(map(str, from_json_array(self.encoded_names)))

    def are_targets(self, codes: np.ndarray) -> np.ndarray:
        return np.asarray((codes >= 0) & (self.roles[codes] == TARGET))

    @cached_attribute
    def others(self) -> np.ndarray:
        """The kinds that are neither a target nor negative."""
        return np.flatnonzero((self.roles != TARGET) & (self.roles != NEGATIVE))


def _name(kind: object) -> str:
    """Return one spelling for "Buy" and " buy", and for 2, 2.0 and "2"."""
    text = kind.decode() if isinstance(kind, bytes) else str(kind)
    return text.strip().casefold().removesuffix(".0")


def _names(kinds: KindNames) -> tuple[str, ...]:
    is_many = isinstance(kinds, Iterable) and not isinstance(kinds, str | bytes)
    return tuple(sorted(set(map(_name, kinds if is_many else [] if kinds is None else [kinds]))))


def _likely_meant(name: str, others: list[str]) -> str | None:
    """Return the kind that a name may be a slip for. "unlike" is none for "like"."""
    digits = re.sub(r"\D", "", name)
    others = [each for each in others if re.sub(r"\D", "", each) == digits]
    others = [each for each in others if not name[2:].endswith(each)]
    return next(iter(get_close_matches(name, others, 1, _ALIKE)), None)


class Found(NamedTuple):
    """The kinds of some rows."""

    names: list[str]
    codes: np.ndarray  # (rows,) places among the names

    @classmethod
    def of(cls, kinds: np.ndarray, codes: np.ndarray) -> "Found":
        """Merge the spellings of some distinct kinds."""
        names, places = np.unique(np.array(list(map(_name, kinds)), object), return_inverse=True)
        return cls(names.tolist(), places.astype(np.int32)[codes])

    @classmethod
    def read(cls, column: Column) -> "Found":
        values, codes = distinct_values(column)
        refuse_blank(values, codes, "kind", column.name)
        return cls.of(values, codes)

    def among(self, kinds: Kinds) -> np.ndarray:
        """Return each row's place among a model's kinds. An unknown one gets -1, and a warning."""
        places = [kinds.names.index(name) if name in kinds.names else -1 for name in self.names]
        codes = np.array(places, np.int32)[self.codes]
        if new := [name for name in self.names if name not in kinds.names]:
            warn(
                f"Skipped {np.count_nonzero(codes < 0):,} event(s) of {len(new):,} kind(s) that "
                f"the model has not learned, such as {new[0]!r}. Its kinds are {kinds.names}."
            )
        return codes


class Roles(NamedTuple):
    """The parameters ``target`` and ``negative``. Without a target, all the other kinds are."""

    targets: tuple[str, ...] = ()
    negatives: tuple[str, ...] = ()

    @classmethod
    def given(cls, kind: Hashable, target: KindNames, negative: KindNames) -> "Roles":
        roles = cls(_names(target), _names(negative))
        if kind is None and any(roles):
            raise ValueError("target and negative need kind= to name a column.")
        if target is not None and not roles.targets:
            raise ValueError("target is empty. Name one or more kinds, or pass None for all.")
        return roles

    def of(self, names: Iterable[str]) -> np.ndarray:
        """Return the role of each of some kinds."""
        known = dict.fromkeys(self.targets, TARGET) | dict.fromkeys(self.negatives, NEGATIVE)
        return np.array([known.get(name, INTEREST if self.targets else TARGET) for name in names])

    def find_absent(self, names: list[str]) -> list[str]:
        """Return the named kinds that a table lacks so far, unless one is likely to be a slip."""
        listing = f"The kinds are {sorted(names)}."
        if both := sorted({*self.targets} & {*self.negatives}):
            raise ValueError(f"{both[0]!r} is both a target and negative. {listing}")
        has_target = TARGET in self.of(names)
        unnamed = [name for name in names if name not in (*self.targets, *self.negatives)]
        absent = [name for name in (*self.targets, *self.negatives) if name not in names]
        for name in absent:
            meant = _likely_meant(name, unnamed)
            if meant or (name in self.targets and not has_target):
                parameter = "target" if name in self.targets else "negative"
                hint = f"Did you mean {meant!r}? " if meant else ""
                raise ValueError(f"{parameter} names {name!r}, which no row has. {hint}{listing}")
        if not has_target:
            raise ValueError(f"Every kind is negative, so none is a target. {listing}")
        return absent

    def kinds(self, found: Found, known: Kinds | None = None) -> Kinds:
        """Return any known kinds and then the new ones, in an order that no spelling decides."""
        old = known.names if known else []
        counts = dict(zip(found.names, np.bincount(found.codes), strict=True))
        new = [name for name in found.names if name not in old]
        if known and not new:
            return known
        absent = self.find_absent(old + new) if len(old) + len(new) <= MAX_KINDS else []
        new += absent
        if len(old) + len(new) > MAX_KINDS:
            raise ValueError(
                f"The kind column has {len(old) + len(new):,} kinds, past the limit of "
                f"{MAX_KINDS}. Name the column of event types, or group the rare ones."
            )
        if known:
            warn(f"The kind(s) {new} are new beside {old}. The model is fitted again with them.")
        elif absent:
            warn(f"No row has the kind(s) {absent} yet. The kinds are {found.names}.")

        roles = self.of(new)
        order = np.lexsort(([-counts.get(name, 0) for name in new], roles))
        names = old + [new[place] for place in order]
        old_roles = known.roles if known else roles[:0]
        return Kinds(to_json_array(names), np.append(old_roles, roles[order]))


def target_rows(
    tables: list[Table], kind: Hashable, target: KindNames, negative: KindNames
) -> list[np.ndarray]:
    """Say which rows of each table are of a target kind. Some row must be."""
    roles = Roles.given(kind, target, negative)
    frames = list(map(as_table, tables))
    if kind is None or not any(map(len, frames)):
        return [np.ones(len(frame), bool) for frame in frames]
    found = [Found.read(get_column(frame, "kind", kind)) for frame in frames]
    names = np.array(sorted({name for each in found for name in each.names}), object)
    roles.find_absent(names.tolist())
    targets = set(names[roles.of(names) == TARGET])
    return [np.array([n in targets for n in each.names], bool)[each.codes] for each in found]
