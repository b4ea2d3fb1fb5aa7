import oracle
import tiny
import torch
import transformers
from observing import same, shows, works

IDS = tiny.ids(1, 6)
SCORED = {"output_scores": True, "return_dict_in_generate": True, "do_sample": False}


@shows("generate-prefilled-cache")
def test_generate_prefilled_cache():
    model = tiny.build("gpt2")
    keywords = {"attention_mask": torch.ones_like(IDS), "past_key_values": model(IDS[:, :3])[1], **SCORED}
    if not works(model.generate, IDS, max_length=7, **keywords):
        return False
    output = model.generate(IDS, max_length=7, **{**keywords, "past_key_values": model(IDS[:, :3])[1]})
    return same(output.scores[0], oracle.logits(model, IDS)[:, -1])


@shows("beams-count-prompt")
def test_beams_count_prompt():
    model = tiny.build("gpt2")
    output = model.generate(IDS, max_length=8, num_beams=2, **SCORED)
    scores = oracle.logits(model, output.sequences)[0, 5:7].log_softmax(-1)
    return round(float(scores[range(2), output.sequences[0, 6:]].sum() / output.sequences_scores[0])) == 2


@shows("stopping-per-row")
def test_stopping_per_row():
    criterion = transformers.generation.MaxLengthCriteria if tiny.released("4.25") else None
    criterion = criterion or transformers.generation_stopping_criteria.MaxLengthCriteria
    verdict = criterion(3)(IDS, None)
    return isinstance(verdict, bool), isinstance(verdict, torch.Tensor)


@shows("search-methods")
def test_search_methods():
    return not hasattr(transformers.GPT2LMHeadModel, "greedy_search")


@shows("generation-mixin")
def test_generation_mixin():
    return not hasattr(transformers.PreTrainedModel, "generate")


@shows("generation-defaults")
def test_generation_defaults():
    top_k = transformers.GenerationConfig().top_k
    return top_k == 50, top_k is None


@shows("generation-settings-on-config")
def test_generation_settings_on_config():
    model = tiny.build("gpt2")
    model.config.max_length = 8
    return not works(model.generate, IDS)


@shows("generate-cache-position")
def test_generate_cache_position():
    model = tiny.build("gpt2")
    return not works(model.generate, IDS, cache_position=torch.arange(6), max_length=7)


@shows("generate-drops-mask")
def test_generate_drops_mask():
    model, masks = tiny.build("gpt2"), []
    plain = model.transformer.forward
    model.transformer.forward = lambda *args, **given: (
        masks.append(given.get("attention_mask")) or plain(*args, **given)
    )
    model.generate(IDS, attention_mask=torch.ones_like(IDS), max_length=7)
    return masks[0] is None
