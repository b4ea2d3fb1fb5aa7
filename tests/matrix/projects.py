"""A project in a temporary folder, with an index of fake wheels: for tests of what gets installed and run."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
PYTHON = "{}.{}".format(*sys.version_info)
_SOURCES = {
    "transformers": {"__init__": "def is_torch_available(): return True", "modeling_utils": ""},
    "torch": {"__init__": ""},
}
# What the scripts of these tests start with.
PRELUDE = "import os, sys; from importlib.metadata import version; release = version('transformers')\n"


class Project:
    def __init__(self, folder):
        self.folder, self.index = folder, folder / "index"
        self.index.mkdir(parents=True)
        (folder / "uv.toml").write_text('no-index = true\nfind-links = ["index"]\n')
        self.offer("torch", "2.13.0", "2.15.0", "2.16.0")
        self.offer("packaging", "99.0")
        self.offer("transformers", "5.0.0", "5.1.0", "5.2.0")

    def offer(self, name, *versions, requires=(), sources=None, command=None):
        for version in versions:
            lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
            lines += [f"Requires-Dist: {line}" for line in requires]
            with zipfile.ZipFile(self.index / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
                info = f"{name}-{version}.dist-info"
                wheel.writestr(f"{info}/METADATA", "\n".join(lines))
                wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
                wheel.writestr(f"{info}/RECORD", "")
                if command:
                    wheel.writestr(f"{info}/entry_points.txt", f"[console_scripts]\n{name} = {command}")
                for module, source in (sources or _SOURCES.get(name, {})).items():
                    wheel.writestr(f"{name}/{module}.py", source)

    def write(self, *cells, script="", install="[]", run="python script.py"):
        (self.folder / "script.py").write_text(PRELUDE + script)
        (self.folder / "matrix.yaml").write_text(f"install: {install}\nrun: {run}\ncells: [{', '.join(cells)}]")

    def start(self, *arguments, module="compat"):
        variables = {name: value for name, value in os.environ.items() if not name.startswith(("UV_", "NOX", "COMPAT"))}
        return subprocess.Popen(
            [sys.executable, "-m", module, *["matrix"] * (module == "compat"), *arguments],
            cwd=self.folder,
            env={**variables, "PYTHONPATH": str(ROOT)},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def call(self, *arguments, module="compat"):
        process = self.start(*arguments, module=module)
        stdout, stderr = process.communicate()
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)
