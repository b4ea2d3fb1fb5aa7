"""Changes to tokenizers."""

from ..record import Change

RECORDS = (
    Change(
        "clean-up-spaces",
        since="4.45.1",
        old="`decode` removes the space before punctuation by default.",
        new="It leaves the text as it is.",
        use="`compat.decode`",
        first="4.9",
        silent=True,
    ),
    Change(
        "merges-as-pairs",
        since="4.45",
        old="tokenizer.json lists each merge as one string.",
        new="It lists pairs, which the `tokenizers` of earlier releases cannot read.",
        use="`compat.load_tokenizer`",
        first="4.9",
    ),
    Change(
        "pad-to-max-length",
        since="4.52.1",
        old="`pad_to_max_length=True` pads.",
        new="It is ignored or refused; the keyword is `padding=`.",
        use="`compat.encode`",
        silent=True,
    ),
    Change(
        "encode-plus",
        since="5.0",
        old="Tokenizers have `encode_plus` and `batch_encode_plus`.",
        new="They are only called, which works from 3.0.",
        use="`compat.encode`",
    ),
    Change(
        "batch-decode-flat",
        since="5.0",
        old="`batch_decode` of a flat list gives a string for each id.",
        new="It gives a list of one string.",
        use="`compat.decode`",
        first="3.0",
        silent=True,
    ),
    Change(
        "chat-template-dict",
        since="5.0",
        old="`apply_chat_template` gives the ids.",
        new="It gives a mapping, whose `len` is 2.",
        use="`compat.encode_chat`",
        first="4.34",
        silent=True,
    ),
    Change(
        "tokenizer-rebuilt",
        since="5.0",
        old="A tokenizer follows its tokenizer.json.",
        new="The class that the checkpoint names rebuilds it, so a byte-level one labelled as Llama's loses its "
        "spaces.",
        use="`compat.load_tokenizer`",
        first="4.29",
        until="5.22",
        silent=True,
    ),
    Change(
        "tokenizer-files",
        since="5.0",
        old="`save_pretrained` also writes vocab.json and merges.txt.",
        new="It writes tokenizer.json alone, under class names and settings that earlier releases may not know.",
        use="`compat.load_tokenizer`",
    ),
)
