"""Compares compat with plain upstream code on every model type of the installed release that generates.

Give type names as arguments to try only those. The results are then not recorded, and each type must be tried in full.
"""

import json
import logging
import multiprocessing
import resource
import signal
import sys
import traceback
import warnings
from collections import Counter
from pathlib import Path

import comparisons
import inside
import models
import torch
from comparisons import IDS, Differs, Subject
from media import find_media

import compat
from compat.testing import tiny_model

RESULTS = Path(__file__).parents[1] / "results"
SECONDS = 90  # for each type
FAILURES = ("differs", "refused", "crashed")


def described(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())[:160]}"


def subject_for(name, config):
    """Raises unless upstream runs it on some input."""
    model = models.build(name, config)
    is_capped = any(vars(part).get("attn_logit_softcapping") for part in models.parts(config))
    subject = Subject(model, models.build(name, config, **({"attn_implementation": "eager"} if is_capped else {})))

    def run(media):
        if subject.is_seq2seq:
            subject.source = media.as_source(model, comparisons.around(media))
            return subject.plain(IDS[:1])
        subject.media = media
        return subject.plain(comparisons.around(media), with_media=True)

    text_source = subject.source
    media = find_media(model, run)
    subject.source = media.as_source(model, comparisons.around(media)) if media and subject.is_seq2seq else text_source
    subject.media, subject.has_media = None if subject.is_seq2seq else media, media is not None
    try:
        both = subject.plain(IDS[:2])
    except Exception:
        if subject.media is None:
            raise
        subject.takes_text = False
    else:
        comparisons.compare("upstream's row alone is", subject.plain(IDS[1:2]), both[1:])
    return subject


def best_subject(name):
    """The first config that runs, preferably with its own kind of input, and with all the thresholds that it bears."""
    errors, found = [], []

    def tried(config):
        try:
            return subject_for(name, config)
        except Exception as error:  # noqa: BLE001 - a config that does not fit fails in any way
            errors.append(error)
            return None

    for config in models.candidates(name):
        names = models.possible_thresholds(config)
        subject = tried(models.with_thresholds(config, names))
        if subject is None and names and (subject := tried(config)):
            kept = []
            for threshold in names:
                if shorter := tried(models.with_thresholds(config, [*kept, threshold])):
                    subject, kept = shorter, [*kept, threshold]
        found += [subject] if subject else []
        if subject and (subject.has_media or models.TYPES[name][0] not in ("speech", "image-text")):
            return subject
    if not found:
        raise errors[0]
    return found[0]


def check(subject):
    """Gives whether the cache was used."""
    uses_cache = subject.takes_text and comparisons.check_forward(subject)
    if subject.source.keys() == {"input_ids"}:
        comparisons.check_padded_source(subject)
    if subject.takes_text:
        comparisons.check_generate(subject)
    if subject.media is not None:
        comparisons.check_media(subject)
    return uses_cache


def check_beyond_rounding(subject):
    """Random weights can amplify rounding. A fault would stay with smaller gains in the norms, and in float64."""
    for change in (models.with_smaller_gains, torch.nn.Module.double):
        try:
            return check(subject)
        except Differs as error:
            traceback.print_exception(error) if "-v" in sys.argv else None
            change(subject.model)
            change(subject.reference)
    return check(subject)


def inside_outcome(check_one, subject):
    """Here a refusal is no failure: not every model has layers that run apart, or an MLP of their own."""
    try:
        check_one(subject)
    except compat.UnsupportedError:
        return "refused"
    except Exception as error:  # noqa: BLE001 - each is a finding
        traceback.print_exception(error) if "-v" in sys.argv else None
        return described(error)
    return "equal"


def try_type(name):
    resource.setrlimit(resource.RLIMIT_DATA, (10 * 2**30,) * 2)
    signal.alarm(SECONDS)
    torch.set_grad_enabled(False)
    result = {"kind": models.TYPES[name][0], "media": False, "notes": []}
    try:
        subject = best_subject(name)
    except Exception as error:  # noqa: BLE001 - compat has had no part so far
        traceback.print_exception(error) if "-v" in sys.argv else None
        return {**result, "outcome": "not tried", "reason": described(error)}
    if subject.takes_text:
        result["inside"] = {label: inside_outcome(check_one, subject) for label, check_one in inside.CHECKS.items()}
    try:
        uses_cache = check_beyond_rounding(subject)
    except Exception as error:  # noqa: BLE001 - each is a finding
        traceback.print_exception(error) if "-v" in sys.argv else None
        outcome = "differs" if isinstance(error, Differs) else "crashed"
        outcome, reason = "refused" if isinstance(error, compat.CompatError) else outcome, described(error)
    else:
        outcome = "cache" if uses_cache else "recompute"
        reason = "" if uses_cache else compat.probe(subject.model).evidence.get("route", "")
    return {**result, "outcome": outcome, "reason": reason, "media": subject.has_media, "notes": sorted(subject.notes)}


def inside_failures(result):
    outcomes = result.get("inside", {}).items()
    return [f"{label}: {outcome}" for label, outcome in outcomes if outcome not in ("equal", "refused")]


def result_of(name, pending):
    try:
        result = pending.get(timeout=SECONDS + 10)
    except multiprocessing.TimeoutError:
        result = {"kind": models.TYPES[name][0], "outcome": "crashed", "reason": "its process died or ran out of time"}
    words = [result["outcome"], "with media" * result.get("media", 0), result["reason"], *result.get("notes", ())]
    words += inside_failures(result)
    print(f"{name} ({result['kind']}): {'; '.join(filter(None, words))}", flush=True)
    return result


def main():
    warnings.simplefilter("ignore")
    logging.disable()
    torch.set_num_threads(1)
    compat.generate(tiny_model("gpt2"), IDS[:, :4] % 60, max_new_tokens=2)  # imports, once for all the forks
    asked = [name for name in sys.argv[1:] if name != "-v"]
    names = [name for name in asked if name in models.TYPES] if asked else sorted(models.TYPES)
    if len(names) < len(asked):
        print(f"This release has no such type that generates: {', '.join(sorted({*asked} - {*names}))}")
    with multiprocessing.get_context("fork").Pool(maxtasksperchild=1) as pool:  # a model may exhaust its process
        pending = {name: pool.apply_async(try_type, [name]) for name in names}
        results = {name: result_of(name, pending[name]) for name in names}
    counts = Counter(result["outcome"] for result in results.values())
    print(dict(counts))
    if not asked:
        RESULTS.mkdir(exist_ok=True)
        (RESULTS / f"types-{compat.versions.transformers}.json").write_text(json.dumps(results))
    failures = (*FAILURES, "not tried") if asked else FAILURES
    return not names or any(counts[outcome] for outcome in failures) or any(map(inside_failures, results.values()))


if __name__ == "__main__":
    sys.exit(main())
