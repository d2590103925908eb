"""What more cores gain: as measured on a large machine, and as predicted from two."""

import io
import os
from contextlib import redirect_stderr

import implicit.bpr
import numpy as np
from datasets import as_log
from harness import Bench, present_commit, ratio_row, timed
from logs import ordered
from matplotlib.figure import Figure
from peers import FACTORS
from protocols import Run
from release import RELEASE, run_on_both
from serial import predict

from sk_isrank import EventRecommender, ISRank

_PEER = "implicit's BPR, gowalla"
_PREFIX = """
from pathlib import Path
from cores import fits_of
from harness import Bench, timed
from threadpoolctl import threadpool_limits
threadpool_limits(1, "blas")
"""
_PROFILE = """
from serial import predict
fits = fits_of(Bench(DATA and Path(DATA), Path(), ()), verbose=True)
print(json.dumps({name: predict(fit, [16]) for name, fit in fits.items()}))
"""
_ONE_AND_TWO = """
from serial import hand_over
def on_two(fit):
    before = hand_over()
    return timed(fit, 2)[1], (before + hand_over()) / 2
fits = fits_of(Bench(DATA and Path(DATA), Path(), ()))
print(json.dumps({name: [timed(f, 1)[1], on_two(f), on_two(f)] for name, f in fits.items()}))
"""
_CALLS = """
from datasets import power_law_log
from harness import measured
from sk_isrank import EventRecommender, ISRank
log = power_law_log(*((300, 200, 5000) if SMOKE else (100_000, 50_000, 2_000_000)))
model = EventRecommender(ISRank(iterations=6, random_state=0), time="time").fit(log[:-9])
updates = [measured(model.partial_fit, log[n : n + 1])[1:] for n in range(len(log) - 9, len(log))]
campaigns = [timed(model.recommend_users, model.item_ids_[n::9][:5], 100)[1] for n in range(2)]
seconds, sizes = zip(*updates)
print(json.dumps({
    "an update of one event, s": sum(seconds) / 9,
    "an update of one event, MB": sum(sizes) / 9e6,
    "a first campaign, s": campaigns[0],
    "a second campaign, s": campaigns[1],
}))
"""


def fits_of(bench: Bench, verbose: bool = False) -> dict:
    """Return functions that make a fit with some number of threads, and have compiled it."""

    def core(n_threads: int) -> ISRank:
        return ISRank(num_threads=n_threads, random_state=0, verbose=verbose)

    def default(log):
        time = "time" if "time" in log else None
        return lambda n_threads: EventRecommender(core(n_threads), time=time).fit(log)

    matrix, beauty = bench.load("gowalla")[0], ordered(bench, "beauty")
    EventRecommender(time="time").fit(beauty[:30_000])
    fits = {"ISRank, gowalla": lambda n_threads: core(n_threads).fit(matrix)}
    fits["default, beauty"] = default(beauty)
    if not bench.is_smoke:
        fits["default, diginetica"] = default(Run(bench, 0).read("diginetica"))
        fits["default, gowalla"] = default(as_log(matrix))
    return fits


def serial_shares(bench: Bench) -> None:
    """Each stage's CPU seconds, their serial share, and its predicted seconds on 16 threads."""
    (ours,), (theirs,) = run_on_both(bench, _PREFIX + _PROFILE, 1)
    rows = []
    for commit, fits in ((RELEASE, theirs), ("this one", ours)):
        for fit, stages in fits.items():
            whole = {
                key: sum(each[key] for each in stages.values()) for key in stages["PRIS's epochs"]
            }
            for stage, each in (stages | {"The whole fit": whole}).items():
                n_phases = 1 + each["barriers"]
                if each["work"] > 0.01 * whole["work"]:
                    rows.append(
                        {
                            "commit": commit,
                            "fit": fit,
                            "stage": stage,
                            "CPU, s": f"{each['work']:.2f}",
                            "alone": f"{each['alone'] / each['work']:.1%}",
                            "with the GIL": f"{each['locked'] / each['work']:.1%}",
                            "ms between barriers": f"{1e3 * each['work'] / n_phases:.2g}",
                            "2 threads, s": f"{each['2 threads']:.2f}",
                            "16 threads, s": f"{each['16 threads']:.2f}",
                            "gain": f"{each['2 threads'] / each['16 threads']:.1f}",
                        }
                    )
    bench.write("serial_shares", rows)


def second_thread(bench: Bench) -> None:
    """The median seconds of six fits on two threads, over the release's, and the gain over one.

    Virtual cores are moved about, so the fastest and the slowest fit come with the nanoseconds of a
    hand-over between the two.
    """
    ours, theirs = run_on_both(bench, _PREFIX + _ONE_AND_TWO, 3)
    rows = []
    for name in ours[0]:
        now, before = (
            np.array(sorted(each for run in runs for each in run[name][1:]))
            for runs in (ours, theirs)
        )
        alone = np.median([run[name][0] for run in ours])
        usual = np.median(now[:, 0]), np.median(before[:, 0])
        rows.append(ratio_row(name, usual) | {"gain": f"{alone / usual[0]:.2f}"})
        for label, (seconds, hand_over) in (("fastest", now[0]), ("slowest", now[-1])):
            rows[-1][label] = f"{alone / seconds:.2f} at {hand_over:.0f} ns"
    bench.write("second_thread", rows)


def large_calls(bench: Bench) -> None:
    """Calls on a model of two million generated events, over the release's."""
    (ours,), (theirs,) = run_on_both(bench, _PREFIX + _CALLS, 1)
    bench.write("large_calls", [ratio_row(name, (ours[name], theirs[name])) for name in ours])


def _seconds_by_threads(bench: Bench, measured: list[int], predicted: list[int]) -> dict:
    """Where it is not measured, the peer is taken to gain in proportion to its threads."""
    matrix = bench.load("gowalla")[0]

    def fit_peer(n_threads: int) -> None:
        options = {"use_gpu": False, "num_threads": n_threads}
        implicit.bpr.BayesianPersonalizedRanking(FACTORS, **options).fit(matrix, False)

    peer = {count: timed(fit_peer, count)[1] for count in measured}
    found = {_PEER: peer | {n: peer[measured[-1]] * measured[-1] / n for n in predicted}}
    # A prediction goes with the real fit on two threads from which it was made.
    profiled = [2, *predicted] if predicted else []
    for name, fit in fits_of(bench, verbose=True).items():
        with redirect_stderr(io.StringIO()):
            found[name] = {n: timed(fit, n)[1] for n in measured if n not in profiled}
        if predicted:
            stages = predict(fit, predicted).values()
            found[name] |= {n: sum(stage[f"{n} threads"] for stage in stages) for n in profiled}
    return found


def threads(bench: Bench) -> None:
    """The median seconds of three fits against threads. Those past the cores are predicted."""
    counts = (1, 2, 4) if bench.is_smoke else (1, 2, 4, 8, 16)
    n_cores = 2 if bench.is_smoke else len(os.sched_getaffinity(0))
    measured, predicted = [n for n in counts if n <= n_cores], [n for n in counts if n > n_cores]
    figure, rows = Figure(figsize=(7.5, 4), layout="constrained"), []
    axes = figure.subplots()
    runs = [_seconds_by_threads(bench, measured, predicted) for _ in bench.seeds]
    for name in runs[0]:
        seconds = {n: np.median([run[name][n] for run in runs]) for n in counts}
        cells = {f"{n}{', predicted' * (n in predicted)}": f"{seconds[n]:.2f}" for n in counts}
        rows.append(
            {"fit": name, **cells, "gain from 2": f"{seconds[2] / seconds[counts[-1]]:.1f}"}
        )
        (line,) = axes.loglog(measured, [seconds[n] for n in measured], marker="o", label=name)
        later = [measured[-1], *predicted]
        axes.loglog(later, [seconds[n] for n in later], linestyle=":", color=line.get_color())
    axes.set(xlabel="Threads" + " (dotted lines are predicted)" * bool(predicted))
    axes.set(ylabel="Seconds for a whole fit")
    axes.set_xticks(counts, map(str, counts))
    axes.set_xticks([], minor=True)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.3, which="both")
    figure.legend(loc="outside right upper")
    figure.savefig(
        bench.out / "threads.png", dpi=110, metadata={"Comment": f"commit {present_commit()}"}
    )
    bench.write("threads", rows)
