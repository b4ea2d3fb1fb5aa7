"""A translation that is printed as it is made."""

import compat

MODEL = "google-t5/t5-small"


def main():
    model, tokenizer = compat.load_model(MODEL), compat.load_tokenizer(MODEL)
    inputs = compat.encode(tokenizer, "translate English to German: The ferry leaves the harbour in the morning.")
    for delta in compat.stream(model, inputs, max_new_tokens=30).text(tokenizer):
        print(delta, end="", flush=True)
    print()


if __name__ == "__main__":
    main()
