"""Time and memory, as rows of a Markdown table."""

import itertools
import statistics
import time

import torch

_ROUNDS = 7


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def medians(*works, budget=2.0):
    """The works take turns, so that each meets the caches and the load that the others leave. One round warms up."""
    rounds = [[seconds(work) for work in works]]
    deadline = time.perf_counter() + budget
    while len(rounds) <= _ROUNDS or time.perf_counter() < deadline:
        rounds.append([seconds(work) for work in works])
    return [statistics.median(times) for times in zip(*rounds[1:])]


def compare(name, ours, theirs, budget=2.0):
    row(name, *(1e3 * median for median in medians(ours, theirs, budget=budget)), "ms")


def peak_bytes(work):
    """The most memory that torch holds during the work, beyond what it held before."""
    with torch.profiler.profile(profile_memory=True) as profile:
        work()
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    return max(itertools.accumulate(event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())))


def compare_memory(name, ours, theirs):
    ours()  # the probes run now
    row(f"Peak memory: {name}", peak_bytes(ours) / 1e6, peak_bytes(theirs) / 1e6, "MB")


def row(name, ours, theirs, unit):
    ratio = f"{ours / theirs:.2f}" if ours > theirs / 5 else f"1/{theirs / ours:.0f}"
    print(f"| {name} | {ours:.4g} {unit} | {theirs:.4g} {unit} | {ratio} |", flush=True)
