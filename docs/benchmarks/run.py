"""Produce the benchmark's tables and plots.

    pip install -e ".[benchmarks]"
    python docs/benchmarks/run.py DATA_FOLDER [PART ...]

Tuning trials are kept in ``results/trials``, and are not run again unless you delete them.
"""

import argparse
from pathlib import Path

import accuracy
import adoption
import approximate
import attention
import curves
import daily
import damage
import events
import features
import kinds
import neighbors
import pages
import partitions
import regressions
import rivals
import scale
import sequences
import serving
import speed
from datasets import power_law
from harness import Bench, fit_ours
from peers import GRIDS
from threadpoolctl import threadpool_limits

PARTS = {
    part.__name__: part
    for part in (
        *(accuracy.defaults, accuracy.densities, accuracy.tuned, accuracy.paper),
        *(rivals.baselines, rivals.default_costs, regressions.released, regressions.term_costs),
        *(speed.speed, speed.first_fit, curves.curves, curves.samplers, scale.scale),
        *(adoption.drop_in, adoption.arguments, adoption.new_users, adoption.search),
        *(events.trend, events.tables, damage.damage, daily.updates, daily.costs),
        *(neighbors.links, neighbors.link_costs, neighbors.later_links, neighbors.explanations),
        *(neighbors.link_updates, scale.link_scale, partitions.partitions, partitions.cluster),
        *(sequences.next_item, sequences.next_basket, sequences.repeats),
        *(attention.transformers, attention.next_click),
        *(kinds.kinds, kinds.purchases, kinds.returns, kinds.kind_costs),
        *(pages.bought_together, pages.similar, pages.campaign, pages.cart_costs, pages.replay),
        *(sequences.term_safety, features.cold_items, features.warm_items, features.launches),
        *(features.profiles, features.feature_costs, scale.feature_scale, serving.serving),
        *(scale.stages, scale.default_stages, approximate.approximate, attention.frontier),
        serving.requests,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help='the folder of data sets, or "smoke" for tiny generated data')
    parser.add_argument("parts", nargs="*", help=f"by default all of: {', '.join(PARTS)}")
    parser.add_argument("--out", type=Path, help="by default, results/ beside this script")
    parser.add_argument("--peers", nargs="+", choices=list(GRIDS), default=list(GRIDS))
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"unknown parts {sorted(unknown)}; choose from {', '.join(PARTS)}")
    if args.data == "smoke" and args.out is None:
        parser.error("a smoke run needs --out, so that it does not overwrite the real results")
    out = args.out or Path(__file__).parent / "results"
    out.mkdir(parents=True, exist_ok=True)
    bench = Bench(None if args.data == "smoke" else Path(args.data), out, args.peers)

    warm_up = power_law(300, 200, 5000)  # Compiling is timed by first_fit alone.
    fit_ours(warm_up).recommend(0, warm_up[0])
    # implicit asks for a single BLAS thread, and is slower without it.
    with threadpool_limits(1, "blas"):
        for name in args.parts or PARTS:
            PARTS[name](bench)


if __name__ == "__main__":
    main()
