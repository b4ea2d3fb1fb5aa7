"""`load_tokenizer` gives the ids that tokenizer.json defines."""

import copy

import pytest
import samples
import tiny

import compat

needs_json = pytest.mark.skipif(tiny.released(before="4.9"), reason="tokenizers cannot stand on tokenizer.json alone")
VOCABULARY = samples.byte_vocabulary()
EXPECTED = [VOCABULARY[token] for token in ["the", "Ġthe", "Ġ", "Ġf", "er", "r", "y"]]
CLASSES = ["PreTrainedTokenizerFast", "TokenizersBackend", "GPT2Tokenizer"]
CLASSES += ["LlamaTokenizerFast", "LlamaTokenizer"] if tiny.released("4.29") else []


def ids_of(tokenizer, **options):
    return compat.encode(tokenizer, "the the  ferry", **options)["input_ids"][0].tolist()


@needs_json
@pytest.mark.parametrize("pairs", [False, True])
@pytest.mark.parametrize("tokenizer_class", CLASSES)
def test_a_byte_level_tokenizer_under_any_label(tmp_path, tokenizer_class, pairs):
    source = samples.tokenizer_json(tmp_path / "source", tokenizer_class, pairs, extra_special_tokens=["<|endoftext|>"])
    tokenizer = compat.load_tokenizer(source)
    assert ids_of(tokenizer) == ids_of(copy.deepcopy(tokenizer)) == EXPECTED
    assert compat.decode(tokenizer, EXPECTED) == "the the  ferry"
    tokenizer.save_pretrained(str(tmp_path / "again"))
    assert ids_of(compat.load_tokenizer(tmp_path / "again")) == EXPECTED


@needs_json
@pytest.mark.parametrize("tokenizer_class", CLASSES)
def test_the_files_own_steps(tmp_path, tokenizer_class):
    single = [{"SpecialToken": {"id": "<|endoftext|>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    special = {"<|endoftext|>": {"id": "<|endoftext|>", "ids": [0], "tokens": ["<|endoftext|>"]}}
    pair = [*single, {"Sequence": {"id": "B", "type_id": 0}}]
    ends = {"type": "TemplateProcessing", "single": single, "pair": pair, "special_tokens": special}
    steps = {"normalizer": {"type": "Lowercase"}, "post_processor": ends}
    tokenizer = compat.load_tokenizer(samples.tokenizer_json(tmp_path, tokenizer_class, steps=steps))
    assert compat.encode(tokenizer, "THE the  Ferry")["input_ids"].tolist() == [[0, *EXPECTED]]


@needs_json
def test_the_callers_keywords_still_count(tmp_path):
    tokenizer = compat.load_tokenizer(samples.tokenizer_json(tmp_path, "GPT2Tokenizer"), add_prefix_space=True)
    assert ids_of(tokenizer) == [VOCABULARY["Ġthe"], *EXPECTED[1:]]
    if tiny.released("4.33"):
        tokenizer = compat.load_tokenizer(samples.tokenizer_json(tmp_path, "LlamaTokenizerFast"), add_bos_token=True)
        assert ids_of(tokenizer) == [0, *EXPECTED]


def test_a_folder_as_5x_saves_it(tmp_path):
    samples.tokenizer_json(tmp_path, "GPT2Tokenizer", pairs=True, backend="tokenizers", is_local=True)
    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    assert ids_of(compat.load_tokenizer(tmp_path)) == EXPECTED
