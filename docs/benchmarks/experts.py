"""The one-line recommenders that an expert would try first, written with pandas alone."""

import pandas as pd


def _decayed(past: pd.DataFrame, half_life) -> pd.DataFrame:
    past = past.drop_duplicates(["user", "item", "time"])
    return past.assign(score=0.5 ** ((past["time"].max() - past["time"]) / half_life))


def recently_popular(past: pd.DataFrame, half_life, users) -> pd.DataFrame:
    """List the items with the most decayed events, without those that a user has had."""
    best = _decayed(past, half_life).groupby("item")["score"].sum().nlargest(60).reset_index()
    lists = pd.DataFrame({"user": users}).merge(best, how="cross")
    seen = past.loc[past["item"].isin(best["item"]), ["user", "item"]].drop_duplicates()
    return lists.merge(seen, how="left", indicator=True).query("_merge == 'left_only'")


def own_history(past: pd.DataFrame, half_life, breaks_ties: bool) -> pd.DataFrame:
    """List each user's own items by their decayed baskets, and equal ones perhaps by all sales."""
    own = _decayed(past, half_life).groupby(["user", "item"], as_index=False)["score"].sum()
    sales = own.groupby("item")["score"].transform("sum")
    return own.assign(score=own["score"] * (1 + 1e-6 * breaks_ties * sales / sales.max()))
