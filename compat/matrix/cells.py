"""A cell: one set of exact versions. A matrix: cells, and what to install and run in each."""

import re
import zlib
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

UPSTREAM = "https://github.com/huggingface/transformers"
# What a git ref is taken for: later than any release.
AFTER_EVERY_RELEASE = Version("9999")
# What old releases need but do not declare: (package, its releases, what to install with it).
_COMPANIONS = (
    ("torch", "<1.10", "numpy<1.24"),
    ("torch", "<2.3", "numpy<2"),
    ("transformers", "<4.23", "six"),
    ("transformers", ">=4.1,<4.6", "setuptools<81"),
    ("transformers", ">=4.3,<4.6", "packaging<22"),
    ("transformers", ">=4.16,<4.18", "tokenizers<0.13"),
    ("transformers", "<4", "protobuf<3.21"),
)
# These count only if something else asks for the package. Its later releases break the import of Trainer, or its use.
_CONSTRAINTS = (
    ("transformers", "<4.41", "accelerate<1"),
    ("transformers", "==4.34.*", "accelerate<0.32"),  # whose tokenizers holds huggingface_hub at 0.17
    ("transformers", "<4.43", "peft<0.12"),
)


class Cell(NamedTuple):
    transformers: str
    """An exact release, "main", "git:REF" of upstream's repository, or a "git+" URL."""
    torch: str
    python: str
    why: str = ""
    optional: bool = False
    os: tuple[str, ...] = ()
    """The runners of a GitHub workflow."""

    @property
    def id(self) -> str:
        label = self.transformers
        if self.is_git and label != "main":
            tail = re.sub(r"[^\w.]+", "-", re.split("[@:]", label)[-1], flags=re.ASCII).strip("-.")[-30:]
            label = f"git-{tail}-{zlib.crc32(label.encode()) & 0xFFFF:04x}"
        return f"transformers-{label}-torch-{self.torch}-py{self.python}"

    @property
    def is_git(self) -> bool:
        return not self.transformers[0].isdigit()

    @property
    def minor(self) -> str:
        return ".".join(self.transformers.split(".")[:2])

    def release(self, package: str = "transformers") -> Version:
        is_ref = package == "transformers" and self.is_git
        return AFTER_EVERY_RELEASE if is_ref else Version(getattr(self, package))

    @property
    def order(self) -> tuple[Version, Version, Version]:
        return self.release(), self.release("torch"), Version(self.python)

    def requirement(self, package: str, extras: str = "") -> str:
        if package == "torch" or not self.is_git:
            return f"{package}{extras}=={getattr(self, package)}"
        ref = self.transformers
        return f"transformers{extras} @ " + (ref if ref.startswith("git+") else f"git+{UPSTREAM}@{ref.split(':')[-1]}")

    def requirements(self) -> list[str]:
        return [self.requirement("transformers"), self.requirement("torch"), *self._that_apply(_COMPANIONS)]

    def constraints(self) -> list[str]:
        return self._that_apply(_CONSTRAINTS)

    def _that_apply(self, rules: tuple[tuple[str, str, str], ...]) -> list[str]:
        return [pin for package, releases, pin in rules if is_in(self.release(package), releases)]

    def mismatches(self, installed: dict[str, str]) -> list[str]:
        """How the versions found in an environment differ from this cell's. A local build, such as +cpu, counts."""
        wanted = ("torch",) if self.is_git else ("transformers", "torch")
        return [
            f"{name} is {installed.get(name, 'absent')}, not {getattr(self, name)}"
            for name in wanted
            if name not in installed or not is_in(Version(installed[name]), f"=={getattr(self, name)}")
        ]


class Matrix(NamedTuple):
    folder: str
    """The project's, where `install` and `run` are carried out."""
    install: tuple[str, ...]
    run: tuple[str, ...]
    cells: tuple[Cell, ...]


def is_in(version: Version, specifier: str) -> bool:
    return SpecifierSet(specifier).contains(version, prereleases=True)
