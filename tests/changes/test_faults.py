import oracle
import tiny
import torch
import transformers
from observing import same, shows, works

IDS = tiny.ids(1, 9)
KEYWORD = "past_key_values" if tiny.released("3.1") else "past"


def continues(model, **keywords):
    def logits():
        return model(IDS[:, 6:].contiguous(), **{KEYWORD: model(IDS[:, :6])[1]}, **keywords)[0]

    return works(logits) and same(logits(), oracle.logits(model, IDS)[:, 6:])


def sees_past_window():
    model = tiny.build("mistral", num_hidden_layers=1, attn_implementation="eager")
    other = torch.cat([IDS[:, :1] + 1, IDS[:, 1:]], 1)
    reached = int(((model(IDS).logits - model(other).logits).abs().amax(-1) > 1e-5).sum())
    assert reached in (4, 5)
    return reached == 5


@shows("gpt2-last-token")
def test_gpt2_last_token():
    model = tiny.build("gpt2")
    return model(IDS[:, 6:].contiguous(), **{KEYWORD: model(IDS[:, :6])[1]})[0].shape[1] == 1


@shows("t5-attentions-change-logits")
def test_t5_attentions_change_logits():
    logits = [
        tiny.build("t5", output_attentions=wanted, attn_implementation="eager")(input_ids=IDS, decoder_input_ids=IDS)[0]
        for wanted in (False, True)
    ]
    return not same(*logits)


@shows("t5-stray-bias")
def test_t5_stray_bias():
    return not any("EncDecAttention.relative_attention_bias" in name for name in tiny.build("t5").state_dict())


@shows("opt-needs-mask")
def test_opt_needs_mask():
    return continues(tiny.build("opt"))


@shows("mistral-window-first", undone_by="mistral-window")
def test_mistral_window_first():
    return not sees_past_window()


@shows("mistral-window")
def test_mistral_window():
    return sees_past_window()


@shows("gpt2-needs-mask")
def test_gpt2_needs_mask():
    return not continues(tiny.build("gpt2"))


@shows("generate-cache-position-truth")
def test_generate_cache_position_truth():
    try:
        tiny.build("llama").generate(IDS, cache_position=torch.arange(9), max_length=10)
    except (RuntimeError, ValueError) as error:
        return "Boolean value" in str(error)
    return False


def leaves_out_cap(folder):
    tiny.build("gemma2", attn_logit_softcapping=0.5, sliding_window=20).save_pretrained(folder)
    default, eager = (
        transformers.Gemma2ForCausalLM.from_pretrained(folder, **options)(IDS, use_cache=False).logits
        for options in ({}, {"attn_implementation": "eager"})
    )
    return not same(default, eager)


@shows("gemma2-sdpa-cap-first", undone_by="gemma2-sdpa-cap")
def test_gemma2_sdpa_cap_first(folder):
    return not leaves_out_cap(folder)


@shows("gemma2-sdpa-cap")
def test_gemma2_sdpa_cap(folder):
    return leaves_out_cap(folder)


@shows("t5-untied-scaling")
def test_t5_untied_scaling():
    model = tiny.build("t5", tie_word_embeddings=False, attn_implementation="eager")
    output = model(input_ids=IDS, decoder_input_ids=IDS, output_hidden_states=True, return_dict=True)
    return not same(output.logits, model.lm_head(output.decoder_hidden_states[-1]))


@shows("bart-cache-depth")
def test_bart_cache_depth():
    return not works(oracle.native_cache, tiny.build("bart"), tiny.prompts(1, 3))


def changes_on_reloading(model, folder):
    model.save_pretrained(str(folder))
    return not same(type(model).from_pretrained(str(folder))(IDS)[0], model(IDS)[0])


@shows("yarn-factor")
def test_yarn_factor():
    yarn = {"rope_type": "yarn", "factor": 4.0}
    stated = {**yarn, "original_max_position_embeddings": tiny.POSITIONS}
    return not same(*(tiny.build("llama", rope_scaling=scaling)(IDS).logits for scaling in (yarn, stated)))


@shows("gpt2-sdpa-scale")
def test_gpt2_sdpa_scale(folder):
    model = tiny.build("gpt2", scale_attn_by_inverse_layer_idx=True, attn_implementation="eager")
    return changes_on_reloading(model, folder)


@shows("roberta-head-bias")
def test_roberta_head_bias(folder):
    return changes_on_reloading(tiny.build("roberta"), folder)


@shows("neox-rotary-share")
def test_neox_rotary_share(folder):
    return changes_on_reloading(tiny.build("gpt_neox", rotary_pct=0.7), folder)
