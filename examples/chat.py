"""A chat that keeps one cache over its turns, so that each turn computes only what is new."""

import compat

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = ["What is the capital of France?", "And of Italy?"]


def main():
    model, tokenizer = compat.load_model(MODEL, dtype="float32"), compat.load_tokenizer(MODEL)
    messages, cache = [], None
    for question in QUESTIONS:
        messages.append({"role": "user", "content": question})
        inputs = compat.encode_chat(tokenizer, messages, add_generation_prompt=True)
        output = compat.generate(model, inputs, cache=cache, max_new_tokens=8)
        answer = compat.decode(tokenizer, output.new_tokens[0], skip_special_tokens=True)
        messages.append({"role": "assistant", "content": answer})
        cache = output.cache
        print(f"> {question}\n{answer}")


if __name__ == "__main__":
    main()
