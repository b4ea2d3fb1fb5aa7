"""`compat.transformers`."""

import re
import sys
from importlib import import_module

import pytest
import tiny
import transformers
from driving import ROOT, python

import compat
from compat._imports.backports import BACKPORTS, backport
from compat.changes.names import every_place


def imported(path):
    module, _, name = f"{compat.__name__}.transformers.{path}".rpartition(".")
    scope = {}
    exec(f"from {module} import {name}", scope)
    return scope[name]


def upstream(*paths):
    """The first of these that the release has."""
    for path in paths:
        module, _, name = f"transformers.{path}".rpartition(".")
        try:
            return getattr(import_module(module), name)
        except (ImportError, AttributeError):
            continue
    return None


@pytest.mark.parametrize(
    "paths",
    [
        "Conv1D pytorch_utils.Conv1D modeling_utils.Conv1D",
        "PreTrainedConfig PretrainedConfig configuration_utils.PreTrainedConfig configuration_utils.PretrainedConfig",
        "no_init_weights initialization.no_init_weights modeling_utils.no_init_weights",
        "GenerationMixin generation.GenerationMixin generation_utils.GenerationMixin generation.utils.GenerationMixin",
        "GPT2Model modeling_gpt2.GPT2Model models.gpt2.modeling_gpt2.GPT2Model models.gpt2.GPT2Model",
        "GPT2Tokenizer tokenization_gpt2.GPT2Tokenizer models.gpt2.tokenization_gpt2.GPT2Tokenizer",
        "LlamaAttention models.llama.modeling_llama.LlamaAttention",
        "BertLayer modeling_bert.BertLayer models.bert.modeling_bert.BertLayer",
        "ModelOutput file_utils.ModelOutput utils.ModelOutput utils.generic.ModelOutput",
        "_prepare_4d_causal_attention_mask modeling_attn_mask_utils._prepare_4d_causal_attention_mask",
        "SequenceSummary modeling_utils.SequenceSummary | models.gpt2.modeling_gpt2.GPT2SequenceSummary",
    ],
    ids=lambda paths: paths.split()[0],
)
def test_every_path_gives_upstreams_own_object(paths):
    expected = upstream(*paths.replace("|", "").split())
    for path in paths.partition("|")[0].split():
        if expected is None:
            with pytest.raises(ImportError):
                imported(path)
        else:
            assert imported(path) is (upstream(path) or expected), path


@pytest.mark.skipif(tiny.released(before="4.13"), reason="neither class exists yet")
def test_a_name_is_its_own_before_it_is_another():
    old, new = "AutoModelForVision2Seq", "AutoModelForImageTextToText"
    assert imported(old) is upstream(old, new)
    assert imported(new) is upstream(new, old)


@pytest.mark.skipif(tiny.released(before="4.4"), reason="there is no offline mode yet")
def test_a_name_that_moved_to_another_package():
    expected = upstream("utils.is_offline_mode", "file_utils.is_offline_mode")
    assert imported("is_offline_mode") is (expected or import_module("huggingface_hub").is_offline_mode)


@pytest.mark.parametrize("name", BACKPORTS)
def test_a_backport_only_where_upstream_lacks_the_name(name):
    modules = {place.module for place in every_place().get(name, ())}
    modules = modules or {"models.llama.modeling_llama", "models.bart.modeling_bart"}
    own = [found for module in modules if (found := upstream(f"{module}.{name}".lstrip("."))) is not None]
    assert any(imported(name) is found for found in own or [backport(name)])


@pytest.mark.parametrize(
    ("path", "first", "before", "message"),
    [
        ("DynamicCache", None, "4.36", r"added in 4\.36\. Install transformers>=4\.36"),
        ("models.llama.modeling_llama.LlamaModel", None, "4.28", r"added in 4\.28"),
        ("masking_utils.create_causal_mask", None, "4.53", r"added in 4\.53"),
        ("cache_utils.HybridCache", "5.0", None, r"removed in 5\.0\. Use StaticCache"),
        ("AutoModelWithLMHead", "5.0", None, r"removed in 5\.0\. Use compat\.load_model"),
        ("onnx.OnnxConfig", "5.0", None, r"removed in 5\.0\. Use the optimum"),
        ("TransfoXLModel", "5.0", None, r"removed in 5\.0\. Install transformers<5\.0"),
        ("TFBertModel", "5.0", None, "TensorFlow and Flax support was removed"),
        ("GlueDataset", "5.20", None, r"removed in 5\.20\. Use the datasets package"),
        ("AutoTokeniser", None, None, "Did you mean 'AutoTokenizer'"),
    ],
)
def test_a_missing_name_says_when_and_what_to_use(path, first, before, message):
    if tiny.released(first, before):
        with pytest.raises(ImportError, match=message):
            imported(path)
    elif upstream(path) is None:  # it came later than this release
        with pytest.raises(ImportError):
            imported(path)
    else:
        assert imported(path) is upstream(path)


def test_it_behaves_as_a_module():
    assert not hasattr(compat.transformers, "AutoTokeniser")
    assert compat.transformers.__version__ == transformers.__version__
    assert "GPT2Config" in dir(compat.transformers)
    assert compat.transformers.modeling_utils.PreTrainedModel is transformers.PreTrainedModel
    with pytest.raises(AttributeError, match="would not reach transformers"):
        compat.transformers.modeling_utils.PreTrainedModel = None


def test_a_name_that_is_at_home_loads_no_data():
    script = (
        "from compat.transformers import GPT2Config; from compat.changes.releases import derived;"
        "import transformers; print(derived.cache_info().currsize, hasattr(transformers, 'TopKWarper'))"
    )
    assert python("-c", script).stdout.split() == ["0", "False"]


def test_the_derived_data_agrees_with_the_installed_release():
    listed = {
        name for name, places in every_place().items() if any(not p.module and p.holds_on(tiny.RELEASE) for p in places)
    }
    real = {name for name in dir(transformers) if re.fullmatch(r"(?!TF|Flax)[A-Z]\w*[a-z]\w*", name)}
    assert len(listed - set(dir(transformers))) <= 12  # a few need TensorFlow, timm or torchvision
    assert real - listed <= {"Path", "DummyObject"}


def test_no_name_that_left_is_neither_resolved_nor_explained():
    sys.path.append(str(ROOT / "sweeps"))
    outcomes = import_module("name_coverage").outcomes()
    assert [name for name, outcome in outcomes.items() if outcome == "neither"] == []
    assert bool(outcomes) == tiny.released("4.31")
