"""Time and memory, as rows of a Markdown table."""

import itertools
import os
import statistics
import time

import torch

os.environ["KINETO_LOG_LEVEL"] = "6"  # the profiler would write into the table


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def compare(name, ours, theirs, budget=2.0, per=1):
    """The two take turns, so that both meet the same load. `theirs` may do its job `per` times.

    The ratio is the median of the rounds' ratios, after one round to warm up.
    """
    ours(), theirs()
    rounds, start = [], time.perf_counter()
    # At least 3 rounds of slow work, and 9 of other work.
    while len(rounds) < 3 or time.perf_counter() - start < (budget if len(rounds) >= 9 else 25):
        rounds.append((seconds(ours), seconds(theirs) / per))
    mine, plain = (1e3 * statistics.median(times) for times in zip(*rounds))
    row(name, mine, plain, "ms", statistics.median(mine / plain for mine, plain in rounds))


def peak_bytes(work):
    """The most memory that torch holds during the work, beyond what it held before."""
    with torch.profiler.profile(profile_memory=True) as profile:
        work()
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    return max(itertools.accumulate(event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())))


def compare_memory(name, ours, theirs):
    ours()  # the probes run now
    row(f"Peak memory: {name}", peak_bytes(ours) / 1e6, peak_bytes(theirs) / 1e6, "MB")


def row(name, ours, theirs, unit, ratio=None):
    ratio = ratio or ours / theirs
    shown = f"1/{1 / ratio:.0f}" if ratio < 0.2 else f"{ratio:.2f}" if ratio < 10 else f"{ratio:.0f}"
    ours, theirs = (f"{value:.3g}" if value < 1000 else f"{value:.0f}" for value in (ours, theirs))
    print(f"| {name} | {ours} {unit} | {theirs} {unit} | {shown} |", flush=True)
