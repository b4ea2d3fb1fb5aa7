"""compat beside plain upstream code for the same job, interleaved in one run. Arguments name the groups to run."""

import sys
import warnings

import caches
import growth
import loading
import shims
import startup
import steps
import torch
import transformers

import compat

GROUPS = {
    "forward": steps.forward,
    "generate": steps.generate,
    "caches": caches.operations,
    "scoring": caches.scoring,
    "text": loading.text,
    "loading": loading.checkpoints,
    "shims": shims.calls,
    "hooks": shims.hooks,
    "legacy": shims.legacy,
    "memory": growth.memory,
    "growth": growth.tenfold,
    "probes": startup.probes,
    "commands": startup.commands,
}


@torch.no_grad()
def main(names):
    if set(names) - set(GROUPS):
        sys.exit(f"The groups are: {', '.join(GROUPS)}")
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    print(f"{compat.versions}, {torch.get_num_threads()} threads\n")
    print("| Work | compat | upstream | Ratio |\n|---|---|---|---|")
    for name in names or GROUPS:
        GROUPS[name]()


if __name__ == "__main__":
    main(sys.argv[1:])
