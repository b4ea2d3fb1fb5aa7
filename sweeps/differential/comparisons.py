"""What compat gives for one model, beside its plain uncached forward and its own `generate`."""

import copy
import inspect

import torch
from models import ORDINARY_IDS, THRESHOLD, VOCABULARY

import compat

LONG, NEW = 2 * THRESHOLD + 8, 4
IDS = torch.randint(ORDINARY_IDS.start, ORDINARY_IDS.stop, (3, LONG), generator=torch.Generator().manual_seed(0))
SOURCE = IDS[2:].flip(1)
SPECIAL_IDS = [token for token in range(VOCABULARY) if token not in ORDINARY_IDS]
GREEDY = {"max_new_tokens": NEW, "do_sample": False, "num_beams": 1, "suppress_tokens": SPECIAL_IDS}


class Differs(Exception):
    pass


def compare(what, actual, expected):
    actual, expected = (item.masked_fill(item < -1e30, 0) for item in (actual, expected))  # Chameleon bans tokens so
    error = float((actual - expected).abs().max() / expected.abs().max()) if actual.shape == expected.shape else 1
    if not error <= 1e-4:
        raise Differs(f"{what} off by {error:.2g}")


class Subject:
    """`reference` has the model's weights. Each plain call gets a copy of it, since a call may leave state behind."""

    def __init__(self, model, reference):
        self.model, self.reference, self.notes = model, reference, set()
        self.is_seq2seq = "decoder_input_ids" in inspect.signature(model.forward).parameters
        self.is_seq2seq &= model.config.is_encoder_decoder
        self.prefix = "decoder_" if self.is_seq2seq else ""
        self.source = {"input_ids": SOURCE} if self.is_seq2seq else {}
        takes = inspect.signature(model.forward).parameters
        self.uncached = {"use_cache": False} if takes.keys() & {"use_cache", "kwargs"} else {}
        self.media, self.has_media, self.takes_text = None, False, True

    def inputs(self, ids, mask=None, with_media=False):
        mask = torch.ones_like(ids) if mask is None else mask
        named = {name: item.expand(len(ids), *item.shape[1:]) for name, item in self.source.items()}
        named.update({self.prefix + "input_ids": ids, self.prefix + "attention_mask": mask})
        if self.media is not None:
            named.update(
                self.media.token_types(self.model, ids), **(self.media.beside(self.model, ids) if with_media else {})
            )
        dtype = self.model.dtype
        return {name: item.to(dtype) if item.is_floating_point() else item.clone() for name, item in named.items()}

    def fresh(self):
        return copy.deepcopy(self.reference, {id(weight): weight for weight in self.reference.parameters()})

    def plain(self, ids, with_media=False):
        logits = self.fresh()(**self.inputs(ids, None, with_media), **self.uncached, return_dict=True).logits
        if with_media and self.media.ids and logits.shape[1] != ids.shape[1]:
            raise ValueError("the model expands the marks itself, as some do to 4.47")
        return logits[:, -ids.shape[1] :]  # GIT's image has rows of its own

    def step(self, ids, cache=None, mask=None, with_media=False):
        return compat.forward(self.model, self.inputs(ids, mask, with_media), cache=cache)

    def generate(self, inputs, cache=None):
        return compat.generate(self.model, inputs, cache=cache, **GREEDY)

    def compare_tokens(self, what, actual, inputs):
        """With the model's own `generate`; or, where its cache makes a difference or fails, without that cache."""
        owns = []
        for options in ({}, {"use_cache": False}):
            try:
                owns.append(self.fresh().generate(**copy.deepcopy(inputs), **GREEDY, **options)[0, -NEW:].tolist())
            except Exception:  # noqa: BLE001 - whatever upstream raises, it gives nothing to compare with
                continue
            if owns[-1] == actual.tolist():
                self.notes |= {"its own generate differs or fails with its cache"} if options else set()
                return
        if owns:
            raise Differs(f"{what} gave {actual.tolist()} for {owns[0]}")
        self.notes.add("its own generate fails")

    def can_generate(self, inputs):
        for options in ({}, {"use_cache": False}):
            try:
                return self.fresh().generate(**copy.deepcopy(inputs), **GREEDY, **options) is not None
            except Exception as error:  # noqa: BLE001 - as above
                reason = str(error)
        self.notes.add(f"its own generate fails: {' '.join(reason.split())[:80]}")
        return False


def check_forward(subject):
    """Gives whether the cache was used."""
    ids, cut = IDS[:2], THRESHOLD + 6
    first = subject.step(ids[:, :cut])
    compare("the prefix", first.logits, subject.plain(ids[:, :cut]))
    short = subject.plain(ids[1:, :8])
    left = torch.ones_like(ids).index_put((torch.tensor(1), torch.arange(LONG - 8)), torch.tensor(0))
    compare("left padding", subject.step(ids.roll(-8, 1), mask=left).logits[1:, -8:], short)
    compare("right padding", subject.step(ids, mask=left.flip(1)).logits[1:, :8], short)
    if first.cache is None:
        return False
    whole, widths = subject.plain(ids), []

    def count(module, args, keywords):
        widths.append(keywords[subject.prefix + "input_ids"].shape[1])

    with subject.model.register_forward_pre_hook(count, with_kwargs=True):
        several = subject.step(ids[:, cut:-1], first.cache)
        one = subject.step(ids[:, -1:], several.cache)
    compare("several tokens", several.logits, subject.plain(ids[:, :-1])[:, cut:])
    compare("one token", one.logits, whole[:, -1:])
    compare("a short cache", subject.step(ids[:, 5:], subject.step(ids[:, :5]).cache).logits, whole[:, 5:])
    forked = torch.cat([ids[[1, 1], :cut], ids[:, cut : cut + 3]], 1)
    fork = subject.step(forked[:, cut:], first.cache.select(1).repeat(2))
    compare("a fork", fork.logits, subject.plain(forked)[:, cut:])
    compare("a rollback", subject.step(ids[:, -3:], one.cache.drop(3)).logits, whole[:, -3:])
    holes = torch.ones_like(ids)
    holes[1, :3] = holes[1, 9:20] = 0
    padded = subject.step(ids[:, -4:], subject.step(ids[:, :-4], mask=holes[:, :-4]).cache)
    compare("a hole", padded.logits[1], subject.plain(ids[1][holes[1] == 1][None])[0, -4:])
    return sum(widths) == LONG - cut or "from the first" in compat.probe(subject.model).route


def check_padded_source(subject):
    mask = (torch.arange(LONG) < torch.tensor([[LONG], [7]])).long()
    inputs = {**subject.inputs(IDS[:2, :5]), "attention_mask": mask}
    alone = subject.fresh()(input_ids=SOURCE[:, :7], decoder_input_ids=IDS[1:2, :5], use_cache=False).logits
    compare("a padded source", compat.forward(subject.model, inputs).logits[1:], alone)


def check_generate(subject):
    prompt, start = subject.inputs, THRESHOLD - 2
    opening = prompt(IDS[:1, :start])
    if subject.is_seq2seq:
        opening = {name: item for name, item in opening.items() if not name.startswith("decoder_")}
    if not subject.can_generate(opening):
        return
    first = subject.generate(opening)
    subject.compare_tokens("generate", first.new_tokens[0], opening)
    second = prompt(torch.cat([first.sequences, IDS[1:2, :start]], 1))
    if subject.can_generate(second):
        subject.compare_tokens("a second turn", subject.generate(second, first.cache).new_tokens[0], second)
    if not subject.is_seq2seq:
        mask = (torch.arange(LONG) >= torch.tensor([[0], [LONG - 6]])).long()
        padded = subject.generate(prompt(IDS[:2], mask)).new_tokens[1]
        subject.compare_tokens("a padded batch", padded, prompt(IDS[1:2, -6:]))


def around(media):
    return torch.cat([IDS[:1, :6], torch.tensor([media.ids], dtype=torch.long), IDS[1:2, :THRESHOLD]], 1)


def check_media(subject):
    ids = around(subject.media)
    whole, first = subject.plain(ids, True), subject.step(ids[:, :-4], with_media=True)
    compare("an image or a sound", first.logits, subject.plain(ids[:, :-4], True))
    if first.cache is not None:
        compare("text after it", subject.step(ids[:, -4:], first.cache).logits, whole[:, -4:])
    follows_text = subject.takes_text and subject.media.ids
    if first.cache is not None and follows_text:
        later = subject.step(ids[:, 4:], subject.step(ids[:, :4]).cache, with_media=True)
        compare("it after text", later.logits, whole[:, 4:])
    inputs = subject.inputs(ids, with_media=True)
    if not subject.can_generate(inputs):
        return
    turn = subject.generate(inputs)
    subject.compare_tokens("generate with it", turn.new_tokens[0], inputs)
    second = subject.inputs(torch.cat([ids, turn.new_tokens, IDS[2:, :3]], 1), with_media=True)
    subject.compare_tokens("a turn after it", subject.generate(second, turn.cache).new_tokens[0], second)
    mask = (torch.arange(ids.shape[1] + 3) >= 3).long()[None]
    padded = subject.inputs(torch.cat([IDS[2:, :3], ids], 1), mask, with_media=True)
    subject.compare_tokens("padding before it", subject.generate(padded).new_tokens[0], inputs)
    if follows_text:
        text = subject.generate(subject.inputs(IDS[2:, :5]))
        second = subject.inputs(torch.cat([IDS[2:, :5], text.new_tokens, ids], 1), with_media=True)
        subject.compare_tokens("it in a second turn", subject.generate(second, text.cache).new_tokens[0], second)
