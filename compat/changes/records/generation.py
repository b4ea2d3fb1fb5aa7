"""Changes to `generate`."""

from ..record import Change

RECORDS = (
    Change(
        "generate-prefilled-cache",
        since="4.35",
        old="Given a cache, `generate` feeds the last token alone, and loses any others that the cache lacks.",
        new="It feeds every token after the cache.",
        use="`compat.generate`",
        first="4.26",
        silent=True,
    ),
    Change(
        "beams-count-prompt",
        since="4.36",
        old="A beam's length penalty counts the prompt and its padding.",
        new="It counts the new tokens.",
        use="`compat.generate`",
        first="4.2",
        silent=True,
    ),
    Change(
        "stopping-per-row",
        since="4.39",
        old="A stopping criterion returns one `bool`.",
        new="It returns a tensor with one for each row.",
        use="`compat.generate`",
        first="4.4",
    ),
    Change(
        "search-methods",
        since="4.41",
        old="Models have `greedy_search`, `sample` and `beam_search`.",
        new="They have only `generate`.",
        use="`compat.generate`",
        first="3.5",
    ),
    Change(
        "generation-mixin",
        since="4.52.1",
        old="Every `PreTrainedModel` has `generate`.",
        new="A class needs `GenerationMixin` among its bases.",
        use="`compat.generate`",
    ),
    Change(
        "generation-defaults",
        since="5.0",
        old="`GenerationConfig()` holds the defaults, such as `top_k=50`.",
        new="It holds `None` for them.",
        use="`compat.generate`",
        first="4.25",
    ),
    Change(
        "generation-settings-on-config",
        since="5.0",
        old="`generate` reads settings such as `max_length` from `model.config`.",
        new="It raises if they are there.",
        use="`compat.generate`, with the setting as an option",
    ),
    Change(
        "generate-cache-position",
        since="5.4",
        old="`generate(tail, cache_position=...)` resumes from a cache.",
        new="The keyword is refused.",
        use="`compat.generate`",
        first="4.55",
    ),
    Change(
        "generate-drops-mask",
        since="5.18",
        old="`generate` always gives the model an attention mask.",
        new="It gives `None` for a mask of ones.",
        use="`compat.generate`",
        first="4.0",
    ),
)
