"""Writes docs/support.md from the results of both sweeps. A sweep that has no results here keeps its section."""

import itertools
import json
import re
from collections import Counter
from pathlib import Path

from packaging.version import Version

RESULTS = Path(__file__).with_name("results")
PAGE = Path(__file__).parents[1] / "docs" / "support.md"
OUTCOMES = {
    "cache": "Equal, with the cache",
    "recompute": "Equal, by recomputing",
    "refused": "Refused",
    "differs": "Differs",
    "crashed": "Crashed",
    "not tried": "Not tried",
}
KINDS = ("causal", "encoder-decoder", "image-text", "speech")
SHORT_ROUTES = {"all": "at once", "one": "in steps", "recompute": "recompute"}


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(str(cell).replace("|", "/") for cell in line) + " |" for line in lines)


def results(kind):
    found = {path.stem[len(kind) + 1 :]: json.loads(path.read_text()) for path in RESULTS.glob(f"{kind}-*.json")}
    return {release: found[release] for release in sorted(found, key=Version)}


def releases():
    runs = results("release")
    families = list(runs[max(runs, key=Version)]["routes"])

    def row(release):
        run = runs[release]
        routes = [SHORT_ROUTES.get(run["routes"].get(family, "-").split()[0], "") for family in families]
        features = run["features"]
        return ["pass" if run["ok"] else "FAIL", f"`{features['cache_keyword']}`", features["cache_layout"], *routes]

    rows = []
    for cells, group in itertools.groupby(runs, row):
        first, *later = (release.rpartition(".")[0] for release in group)
        rows.append([f"{first} to {later[-1]}" if later else first, *cells])
    return f"""## Releases

The core tests pass on {sum(run["ok"] for run in runs.values())} of the {len(runs)} minor releases, each at its last
patch. The keyword and the layout are GPT-2's. The other columns say how each family takes new tokens after a cache.

{table(["Releases", "Tests", "Keyword", "Layout", *families], rows)}"""


def model_types():
    runs = results("types")
    introduction = """## Model types

The sweep builds each type that generates, with random weights and with other code than the probes' twins. Lengths past
which a setting acts are cut to 16, and the inputs cross them. It compares compat's logits, within 1e-4, with the plain
uncached forward: after a cache, a fork and a rollback, with padding on each side and in the middle, and with an image
or a sound before and after a cache. It compares greedy tokens with the model's own `generate`: fresh, padded, and in a
second turn. A miss is tried again with smaller gains in the norms and then in float64, to tell rounding from a fault.

The calls [inside a model](layers.md) are tried on each type that runs on text alone. Replayed layers and rotary
embeddings must equal those of a plain forward, and a hook that returns what it gets must change nothing. A refusal
there is mostly for a part that the model lacks, such as rotary embeddings.

A type is not tried if the sweep cannot build a small model that upstream's own forward runs consistently."""
    return "\n\n".join([introduction, *(types_on(release, run) for release, run in runs.items())])


def types_on(release, run):
    counts = Counter((result["outcome"], result["kind"]) for result in run.values())
    totals = [[label, *(counts[outcome, kind] for kind in KINDS)] for outcome, label in OUTCOMES.items()]
    totals = [[*row, sum(row[1:])] for row in totals]
    tried = {name: result for name, result in run.items() if result["outcome"] in ("cache", "recompute")}
    lists = {
        "With the cache": [name for name, result in tried.items() if result["outcome"] == "cache"],
        "Tried on text alone, since the sweep found no image or sound that fits": [
            name for name, result in tried.items() if result["kind"] in KINDS[2:] and not result["media"]
        ],
        "Compared with `generate(use_cache=False)`, since upstream's cache fails or changes its tokens": [
            name for name, result in tried.items() if any("with its cache" in note for note in result["notes"])
        ],
        "Some tokens not compared, since upstream's `generate` fails on that input": [
            name for name, result in tried.items() if any("generate fails" in note for note in result["notes"])
        ],
    }
    others = sorted((result["outcome"], name, result["reason"][:110]) for name, result in run.items())
    others = [[f"`{name}`", outcome, reason] for outcome, name, reason in others if outcome != "cache"]
    return "\n\n".join(
        [
            f"### {release}",
            table(["", *KINDS, "all"], totals),
            *(f"{title} ({len(names)}): `{'`, `'.join(names)}`." for title, names in lists.items() if names),
            table(["Type", "Outcome", "Reason"], others),
            inside(run),
        ]
    )


def inside(run):
    outcomes = [result["inside"] for result in run.values() if "inside" in result]
    counts = {call: Counter(each[call] for each in outcomes) for call in outcomes[0]}
    rows = [
        [call, own["equal"], own["refused"], own.total() - own["equal"] - own["refused"]]
        for call, own in counts.items()
    ]
    return table(["Inside a model", "Equal", "Refused", "Differs or crashed"], rows)


def present_section(title):
    return re.search(rf"^## {title}\n.*?(?=\n+## |\n*\Z)", PAGE.read_text(), re.MULTILINE | re.DOTALL)[0]


def main():
    introduction = """# Support

This page is generated by `nox -t releases types -j auto`, then `python sweeps/support.py`. Both sweeps ran on Linux,
on the CPU. `tests/test_gpu.py` covers CUDA, layers on different devices and an offloaded cache. It skips without a GPU,
and passes on an NVIDIA H100 with transformers 5.17.0 and torch 2.11.0."""
    sections = [
        releases() if results("release") else present_section("Releases"),
        model_types() if results("types") else present_section("Model types"),
    ]
    PAGE.write_text("\n\n".join([introduction, *sections]) + "\n")


if __name__ == "__main__":
    main()
