"""The sizes past which a call is refused. ``docs/files.rst`` lists them."""

MAX_SIDE = 200_000_000
MAX_FACTOR_VALUES = 2**32
MAX_LINKS = 2**31 - 1
# The product of two rows of such values still fits in float32.
MAX_MAGNITUDE = 1e15
# Past this many users and items, a matrix needs an interaction for every hundred of them.
_LARGE_SIDES = 10_000_000
_RAW_IDS_HINT = (
    "If raw ids were used as indices, number them from 0, or pass the table of events to "
    "sk_isrank.EventRecommender."
)


def check_sides(shape: tuple[int, ...]) -> None:
    """Refuse a matrix with too many users or items."""
    if max(shape) > MAX_SIDE:
        raise ValueError(
            f"The matrix's shape {shape} is past the limit of {MAX_SIDE:,} users or items. "
            + _RAW_IDS_HINT
        )


def check_model_size(shape: tuple[int, ...], n_entries: int, factors: int) -> None:
    """Refuse a matrix that is empty, nearly all empty rows and columns, or too large to model."""
    check_sides(shape)
    if min(shape) == 0:
        raise ValueError(f"X needs at least one user and one item; got shape {shape}.")
    if sum(shape) > max(_LARGE_SIDES, 100 * n_entries):
        raise ValueError(
            f"X has only {n_entries:,} entries in the shape {shape}. Past the limit of "
            f"{_LARGE_SIDES:,} users and items, it needs one entry for every 100 of them. "
            + _RAW_IDS_HINT
        )
    if sum(shape) * (factors + 1) > MAX_FACTOR_VALUES:
        raise ValueError(
            f"The shape {shape} with factors={factors} is past the limit of "
            f"{MAX_FACTOR_VALUES:,} values for (users + items) x (factors + 1). Lower factors, or "
            "drop rare users and items."
        )


def check_links(n_items: int, n_neighbors: int) -> None:
    """Refuse links that could be past the size limit."""
    if n_items * min(n_neighbors, n_items) > MAX_LINKS:
        raise ValueError(
            f"n_neighbors={n_neighbors:,} for {n_items:,} items is past the limit of {MAX_LINKS:,} "
            "links. Lower n_neighbors, or drop rare items."
        )
