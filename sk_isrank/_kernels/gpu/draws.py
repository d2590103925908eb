"""Draw negative items, with the random numbers that the CPU uses for the same key."""

from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl

from .. import draws
from ..devices import MOST_CLUSTERS_ON_GPU
from ..draws import DrawTables
from .arithmetic import exp, find_history, own_slots, random_bits, random_unit
from .card import Histories, Tile, count_warps, pad_columns, upload
from .products import multiply

_VALUES_PER_TURN = 2**25
_TRIES_PER_DRAW = tl.constexpr(draws.TRIES_PER_DRAW)
_ITEM, _SLOT_WIDTH = tl.constexpr(draws.ITEM), tl.constexpr(draws.SLOT_WIDTH)


class Tables(NamedTuple):
    """The fields of ``DrawTables``."""

    centres: torch.Tensor
    log_mass: torch.Tensor
    starts: torch.Tensor
    slots: torch.Tensor

    @classmethod
    def of(cls, tables: DrawTables, card: torch.device) -> "Tables":
        if (count := len(tables.starts) - 1) > MOST_CLUSTERS_ON_GPU:
            raise ValueError(
                f"The proposal's {count:,} clusters are past a GPU's limit of "
                f'{MOST_CLUSTERS_ON_GPU:,}. Use fewer, or set device="cpu".'
            )
        return cls(
            pad_columns(upload(tables.centres.T, card)).T.contiguous(),
            upload(tables.log_mass, card),
            upload(tables.starts, card, np.int32),
            upload(tables.slots.view(np.int32), card),
        )

    def most_groups(self, tile: Tile) -> int:
        """Return how many groups to draw for at a time."""
        return _VALUES_PER_TURN // max(tile.draws, len(self.log_mass))


class Draws(NamedTuple):
    """Some groups' negatives, with room for working on them."""

    items: torch.Tensor  # (groups, draws) int32
    logs: torch.Tensor  # (groups, draws) ln Q, up to a constant
    scratch: torch.Tensor  # (groups, draws) for the scores and then for the slopes
    counts: torch.Tensor  # (groups,) int32
    keys: torch.Tensor  # (groups,) int64: what the groups' random numbers are made from


@triton.jit
def _count_up_to(
    history: tl.tensor, length: tl.tensor, values: tl.tensor, SLOPE: tl.constexpr
) -> tl.tensor:
    """Count the items of a history which, less ``SLOPE`` times their place, are at most a value."""
    low, size = tl.zeros_like(values), length
    while tl.max(size) > 0:
        half = (size + 1) // 2
        middle = low + half[:, None] - 1
        item = tl.load(history[:, None] + middle, size[:, None] > 0, 0)
        low += tl.where(item - SLOPE * middle <= values, half[:, None], 0)
        size -= half
    return low


@triton.jit
def _choose_clusters(
    cumulative: tl.tensor,
    n_clusters: int,
    scale: tl.tensor,
    phase: tl.tensor,
    places: tl.tensor,
    LEVELS: tl.constexpr,
) -> tl.tensor:
    """Return, for each place, the first cluster whose evenly spread draws end after it."""
    clusters = tl.zeros_like(places)
    for level in tl.static_range(LEVELS - 1, -1, -1):
        mass = tl.load(cumulative + clusters + (2**level - 1))
        clusters += tl.where((mass * scale + phase).to(tl.int32) <= places, 2**level, 0)
    return tl.minimum(clusters, n_clusters - 1)


@triton.jit(do_not_specialize=["n_groups", "wanted", "n_clusters", "n_items", "counter"])
def _draw(
    n_groups: int,
    tables: Tables,
    data: Histories,
    rows: tl.tensor,
    affinities: tl.tensor,
    cumulative: tl.tensor,
    out: Draws,
    wanted: int,
    n_clusters: int,
    n_items: int,
    counter: int,
    LEVELS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    slots, is_on = own_slots(n_groups, TILE)
    start, length = find_history(data, tl.load(rows + slots, is_on, 0), is_on)
    is_on &= (length > 0) & (length < n_items)
    history = data.indices + start
    key = random_bits(tl.load(out.keys + slots, is_on, 0), counter)

    numbers = tl.arange(0, 2**LEVELS)[None, :]
    affinities += slots[:, None] * ((n_clusters + 15) // 16 * 16)
    logits = tl.load(affinities + numbers, is_on[:, None] & (numbers < n_clusters), 0.0)
    logits += tl.load(tables.log_mass + numbers, numbers < n_clusters, -1e30)
    masses = tl.cumsum(exp(logits - tl.max(logits, 1)[:, None]), 1)
    total = tl.max(masses, 1)
    cumulative += slots[:, None] * 2**LEVELS
    tl.store(cumulative + numbers, masses)
    tl.debug_barrier()

    places = tl.zeros_like(length)[:, None] + tl.arange(0, TILE.draws)
    firsts = slots[:, None] * TILE.draws
    found = tl.zeros_like(length)
    tried = tl.zeros_like(length)
    count = tl.where(is_on, wanted, 0)
    while tl.max(count) > 0:
        phase = random_unit(key, -2 - tried).to(tl.float32)[:, None]
        scale = tl.div_rn(count.to(tl.float32), total)[:, None]
        clusters = _choose_clusters(cumulative, n_clusters, scale, phase, places, LEVELS)
        low = tl.load(tables.starts + clusters)
        sizes = tl.load(tables.starts + clusters + 1) - low
        bits = random_bits(key[:, None], tried[:, None] + places)
        offsets = tl.umulhi((bits >> 32).to(tl.uint32), sizes.to(tl.uint32)).to(tl.int32)
        slot = tables.slots + (low + offsets).to(tl.int64) * _SLOT_WIDTH
        is_drawn = places < count[:, None]
        is_alias = bits.to(tl.uint32) >= tl.load(slot, is_drawn, 0).to(tl.uint32)
        side = slot + _ITEM + is_alias.to(tl.int32)
        items = tl.load(side, is_drawn, 0)
        logs = tl.load(side + 2, is_drawn, 0).to(tl.float32, bitcast=True)
        logs += tl.load(affinities + clusters, is_drawn, 0.0)

        n_below = _count_up_to(history, length, items, 0)
        is_kept = is_drawn & (tl.load(history[:, None] + n_below - 1, n_below > 0, -1) != items)
        cells = firsts + (found[:, None] + tl.cumsum(is_kept.to(tl.int32), 1) - 1)
        tl.store(out.items + cells, items, is_kept)
        tl.store(out.logs + cells, logs, is_kept)
        found += tl.sum(is_kept.to(tl.int32), 1)
        tried += count
        is_short = (found < wanted - wanted // 8) & (tried < _TRIES_PER_DRAW * wanted + 32)
        count = tl.where(is_on & is_short, wanted - found, 0)

    is_empty = is_on & (found == 0)
    if tl.max(is_empty.to(tl.int32)) > 0:
        shares = random_unit(key[:, None], tried[:, None] + places)
        ranks = (shares * (n_items - length)[:, None]).to(tl.int32)
        missing = ranks + _count_up_to(history, length, ranks, 1)
        tl.store(out.items + firsts + places, missing, is_empty[:, None])
        tl.store(out.logs + firsts + places, 0.0, is_empty[:, None])
    tl.store(out.counts + slots, tl.where(is_empty, wanted, found), slots < n_groups)


def draw_negatives(
    tables: Tables,
    data: Histories,
    rows: torch.Tensor,
    users: torch.Tensor,
    keys: torch.Tensor,
    counter: int,
    wanted: int,
    tile: Tile,
) -> Draws:
    """Draw for some ``rows`` of the data, whose vectors are the same rows of ``users``.

    A row's random numbers are those of ``random_bits(key, counter)``. It gets no draw if its
    history is empty or has every item.
    """
    shape = len(rows), tile.draws
    logs, scratch = users.new_empty(shape), users.new_empty(shape)
    out = Draws(rows.new_empty(shape), logs, scratch, torch.empty_like(rows), keys)
    affinities = multiply(users, tables.centres, rows)
    levels = (len(tables.log_mass) - 1).bit_length()
    tile = tile._replace(warps=count_warps(4 * max(2**levels, tile.draws)))
    sizes = wanted, len(tables.starts) - 1, len(tables.slots)
    cumulative = users.new_empty(len(rows) + tile.users, 2**levels)
    arrays = tables, data, rows, affinities, cumulative, out
    tile.launch(_draw, len(rows), *arrays, *sizes, counter, levels)
    return out
