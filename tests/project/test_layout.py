"""Rules of the source's layout that the import check cannot express."""

import ast
from collections import Counter

from driving import ROOT

from compat import KVCache
from compat.changes.keywords import old_spellings
from compat.changes.records import CHANGES

PACKAGE = ROOT / "compat"
NODES = [
    (file.relative_to(PACKAGE).as_posix(), node)
    for file in PACKAGE.rglob("*.py")
    for node in ast.walk(ast.parse(file.read_bytes()))
]


def files_with(condition, outside=()):
    return {file for file, node in NODES if not file.startswith(outside) and condition(node)}


def test_only_the_cache_package_reads_a_caches_private_members():
    private = {name for name in vars(KVCache) if name.startswith("_") and not name.startswith("__")}

    def reads_one(node):
        return isinstance(node, ast.Attribute) and node.attr in private and ast.unparse(node.value) != "self"

    assert files_with(reads_one) == {"_cache/access.py", "_cache/kvcache.py"}


def test_the_library_compares_versions_in_one_module():
    def handles_versions(node):
        is_import = isinstance(node, ast.ImportFrom) and node.module in ("packaging.version", "packaging.specifiers")
        return is_import or (isinstance(node, ast.Attribute) and node.attr in ("holds_on", "version_info"))

    assert files_with(handles_versions, outside=("changes/", "matrix/", "cli/")) == {"_probes/versions.py"}


def test_a_keywords_old_spellings_are_in_the_records_alone():
    # These are current names too: of a field, an option of `generate`, a model's keyword or a config's entry.
    current = {"past_key_values", "tokenizer", "gradient_checkpointing"}
    old = {name for record in CHANGES for name in old_spellings(record)} - current
    assert "lm_labels" in old
    assert files_with(lambda node: isinstance(node, ast.Constant) and node.value in old, ("changes/",)) == set()


def test_no_two_classes_share_a_name():
    names = Counter(node.name for _, node in NODES if isinstance(node, ast.ClassDef) and node.col_offset == 0)
    assert [name for name, count in names.items() if count > 1] == []
