"""`compat matrix` beside hand-written noxfiles, on the same four cells and one trivial test."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RELEASES, TORCH, ROUNDS = ("4.49.0", "4.57.6", "5.0.0", "5.27.1"), "2.16.0", 3
FILES = {
    "test_it.py": "def test():\n    import torch, transformers\n",
    "matrix.yaml": f"install: []\nrun: pytest -q test_it.py\ncells: [{{transformers: {[*RELEASES]}, torch: {TORCH}}}]",
    "noxfile.py": f"""
import nox

@nox.session(allow_parallel=True)
@nox.parametrize("release", {RELEASES})
def tests(session, release):
    session.install(f"transformers=={{release}}", "torch=={TORCH}", "pytest")
    session.run("pytest", "-q", "test_it.py")
""",
}
OURS, TUNED = "compat matrix run", "nox -db uv -j2"


def seconds(command, folder):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", *command.split()], cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - start


def main():
    with tempfile.TemporaryDirectory() as folder:
        for name, text in FILES.items():
            Path(folder, name).write_text(text)
        seconds(TUNED, folder)  # fills uv's cache
        times = {OURS: [], TUNED: [], "compat matrix list": []}
        for _ in range(ROUNDS):
            for command, found in times.items():
                found.append(seconds(command, folder))
        times["nox -db venv"] = [seconds("nox -db venv", folder)]
    medians = {command: statistics.median(found) for command, found in times.items()}
    print("| Command | Time | Against `compat matrix run` |\n|---|---|---|")
    for command, median in medians.items():
        print(f"| `{command}` | {median:.2f} s | {'' if 'list' in command else f'{median / medians[OURS]:.2f}'} |")


if __name__ == "__main__":
    main()
