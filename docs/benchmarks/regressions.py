"""Accuracy on every set, and the cost of every switch, against the last release."""

from harness import Bench, spread
from release import RELEASE, against_release, run_on_both

_BENCH = """
from pathlib import Path
import peers
from harness import Bench, timed
bench = Bench(DATA and Path(DATA), Path(), ())
"""
_ACCURACY = """
import harness
peers.THREADS = harness.THREADS = 1  # Two of these run side by side.
import protocols
print(json.dumps(protocols.measure(protocols.Run(bench, ROUND, by_hand=IS_RELEASE))))
"""
_COSTS = """
from features import load_catalogue
from protocols import SWITCHES, Run
from sequences import ordered
run, logs = Run(bench, 0), {"tafeng": (ordered(bench, "tafeng"), None)}
for name in ("beauty", "online-retail"):
    log, items = load_catalogue(bench, name)
    log = log if "time" in log else ordered(bench, name)
    logs |= {name: (log, None), f"{name}, with features": (log, {"item_features": items})}
for name, (log, tables) in reversed(logs.items()):
    if not seconds:
        run.fit(log[:20_000], tables=tables, **SWITCHES).recommend(log["user"][:99])  # Compiles.
    model, seconds[f"fit on {name}"] = timed(run.fit, log, tables=tables, **SWITCHES)
    if not tables:
        users = model.user_ids_
        seconds[f"all users of {name}"] = [timed(model.recommend, users)[1] for _ in range(3)]
        seconds[f"one user of {name}"] = [timed(model.recommend, user)[1] for user in users[:500]]
"""


def released(bench: Bench) -> None:
    """The default model's NDCG under each set's protocol, over the release's best by hand."""
    ours, theirs = run_on_both(bench, _BENCH + _ACCURACY, len(bench.seeds), at_once=2)
    rows = []
    for key in ours[0]:
        scores, before = ([run[key] for run in runs] for runs in (ours, theirs))
        rows.append(dict(zip(("set", "measure"), key.split(": "), strict=True)))
        rows[-1] |= {"NDCG": spread(scores), f"to {RELEASE}": f"{sum(scores) / sum(before):.3f}"}
    bench.write("released", rows)


def term_costs(bench: Bench) -> None:
    """Seconds to fit and to serve with every switch on."""
    bench.write("term_costs", against_release(bench, _BENCH + _COSTS, 3))
