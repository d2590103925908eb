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
import cores
import curves
import daily
import damage
import features
import gpu
import kinds
import live
import pages
import published
import release
import rivals
import scale
import serving
import speed
import steering
from datasets import power_law
from harness import Bench, fit_ours
from peers import GRIDS
from threadpoolctl import threadpool_limits

PARTS = {
    part.__name__: part
    for part in (
        # These make the manual's page, in its order.
        *(accuracy.accuracy, rivals.baselines, live.live_lists, attention.frontier),
        published.published,
        *(adoption.drop_in, curves.samplers, kinds.kinds, pages.pages, features.cold_items),
        *(steering.boost_odds, steering.steering_costs),
        *(release.growth, damage.damage, rivals.default_costs, serving.requests),
        *(
            approximate.approximate,
            approximate.topics,
            scale.default_stages,
            gpu.gpu,
            gpu.gpu_limits,
        ),
        # These make the other result files.
        *(accuracy.densities, accuracy.tuned, accuracy.paper, attention.transformers),
        *(adoption.arguments, adoption.new_users, adoption.search, adoption.explanations),
        *(kinds.purchases, kinds.returns, kinds.kind_costs, pages.cart_costs, pages.replay),
        *(features.warm_items, features.launches, features.profiles, features.feature_costs),
        *(daily.link_updates, curves.curves, speed.speed, speed.link_costs, serving.serving),
        *(daily.updates, daily.reopening),
        *(scale.scale, scale.partitions, scale.cluster),
        *(release.released, release.released_requests, release.first_fit),
        *(release.link_scale, release.feature_scale, cores.large_calls),
        *(cores.threads, cores.second_thread, cores.serial_shares),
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
