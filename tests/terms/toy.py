"""A whole term in one file: each item links to the next one in the catalogue."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from sk_isrank._terms.links import Links
from sk_isrank._terms.term import Linked, Rule, Term


@dataclass(frozen=True, eq=False)
class Sequels(Term):
    links: Links

    name = title = "sequels"
    rules = {"sequels": Rule(default=1.0, spread=2.0, shown_as="sequels")}  # noqa: RUF012

    @classmethod
    def is_wanted(cls, inputs):
        return inputs.pairs.has_times

    @classmethod
    def fit(cls, inputs, factors):
        nexts = sparse.eye_array(len(factors.items), k=1, dtype=np.float32)
        return cls(Links(nexts.tocsr()))

    def parts(self, factors):
        return {"sequels": Linked(self.links)}

    def select(self, users, items):
        return type(self)(self.links.select(items))

    @classmethod
    def unpack(cls, stored, factors):
        return cls(Links.read(stored.within("links"), len(factors.items)))
