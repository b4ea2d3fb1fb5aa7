"""Derives compat/changes/data from the wheels of every release, and reports what the new ones changed.

Usage: python sweeps/names.py WHEELS_FOLDER. Wheels that the folder lacks are downloaded into it.
"""

import json
import re
import subprocess
import sys
from collections import defaultdict
from itertools import groupby
from pathlib import Path

from wheels import Wheel, is_public

from compat.changes.releases import DATA, recorded_releases
from compat.matrix.index import offered_releases

# These do not change what a model computes in evaluation mode, or are translated by code of their own.
_HARMLESS = re.compile(
    r"drop|init|loss|^mask_|_token_i|_index$|^use_(cache|.*kernels|.*mambapy|associative_scan|mems.*)$|^output_|jitter"
    r"|checkpointing|pretraining_tp|^is_decoder$|^tie_word|^rope_|_config$|_seq_length$|^time_step_(min|max|floor)$"
    r"|^force_bos|^classifier_|^summary_"
)


def wheel_of(release, folder):
    pattern = f"transformers-{release}-*.whl"
    if not any(folder.glob(pattern)):
        options = ["--quiet", "--no-deps", "--only-binary=:all:", "--ignore-requires-python", "--dest", folder]
        subprocess.run([sys.executable, "-m", "pip", "download", *options, f"transformers=={release}"], check=True)
    return Wheel(next(folder.glob(pattern)))


def derive(releases, folder):
    places, former_homes = defaultdict(set), set()
    born, settings = {}, {}
    for release in releases:
        wheel = wheel_of(release, folder)
        for module, found in wheel.library().items():
            former_homes |= {(module, name) for name in found.defined}
            # A package exports what it imports. A module does so only for what was once its own.
            exported = {name for name in found.imported if wheel.is_package(module) or (module, name) in former_homes}
            for name in found.defined | exported | (set() if module else wheel.exported_by_models()):
                places[module, name].add(release)
        for (model_type, name), (default, aliases, is_read) in wheel.settings().items():
            born.setdefault(model_type, release)
            entry = settings.setdefault((model_type, name), {"since": release, "default": default, "aliases": set()})
            entry["aliases"].update(aliases)
            entry["is_read"] = entry.get("is_read") or is_read
    return _by_module(places, releases), _late_settings(settings, born)


def _by_module(places, releases):
    grouped = defaultdict(lambda: defaultdict(list))
    for (module, name), present in sorted(places.items()):
        if is_public(name) and "_ARCHIVE_" not in name:  # one list for each model, which a pattern explains
            grouped[module][_spans(present, releases)].append(name)
    return {module: {span: " ".join(names) for span, names in spans.items()} for module, spans in grouped.items()}


def _spans(present, releases):
    """From 4.19 until 5.0, and again from 5.2, is written 4.19:5.0,5.2:"""
    edges = [str(next(run)).removesuffix(".0") for _, run in groupby(releases, present.__contains__)]
    edges = [*edges[releases[0] not in present :], ""]
    return ",".join(f"{since}:{until}" for since, until in zip(edges[::2], edges[1::2], strict=False))


def _late_settings(settings, born):
    """Those that a model type gained after its first release, and the other names of any."""
    late = defaultdict(dict)
    for (model_type, name), entry in sorted(settings.items()):
        has_meaning = entry["aliases"] or (entry["default"] is not None and not _HARMLESS.search(name))
        if entry["since"] != born[model_type] and entry["is_read"] and has_meaning:
            late[model_type][name] = [str(entry["since"]), entry["default"], *sorted(entry["aliases"])]
    return late


def write(name, data):
    lines = (f"{json.dumps(key)}:{json.dumps(value, separators=(',', ':'))}" for key, value in data.items())
    (DATA / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main(folder):
    newest_known = recorded_releases("transformers")[-1]
    releases = {package: offered_releases(package) for package in ("transformers", "torch")}
    names, settings = derive(releases["transformers"], folder)
    write("names", names)
    write("settings", settings)
    write("releases", {package: " ".join(map(str, found)) for package, found in releases.items()})
    newest = releases["transformers"][-1]
    if newest != newest_known:  # in a fresh interpreter, which reads the new files
        subprocess.run([sys.executable, "-m", "compat", "changes", str(newest_known), str(newest)], check=True)
    else:
        print(f"There is no release after {newest}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
