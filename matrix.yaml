install: ["--editable=.[test]"]
run: pytest --ignore=tests/matrix --ignore=tests/cli --ignore=tests/testing --ignore=tests/project
# Each build of torch takes gigabytes, so most cells share one. torch 2.13.0 for Python 3.11 may be a small CPU build.
cells:
  - {transformers: 2.8.0, torch: 1.4.0, python: 3.8, why: "stacked caches under past=, and T5 has none"}
  - {transformers: 2.9.1, torch: 1.5.1, python: 3.8, why: GPT-2 keeps only the last token after a cache}
  - {transformers: 3.5.1, torch: 1.7.1, python: 3.8, why: "named outputs are optional, and BART's cache is dicts"}
  - {transformers: 4.12.5, torch: 1.7.1, python: 3.8, why: tuple caches and no safetensors}
  - {transformers: 4.30.2, torch: 1.12.1, python: 3.10, why: Bloom folds batch and heads}
  - {transformers: 4.36.2, torch: 2.13.0, python: 3.11, why: Llama with SDPA is wrong after left padding}
  - {transformers: 4.41.2, torch: 2.13.0, python: 3.11, why: "Mistral's window is one too wide, and Jamba makes no cache of its own"}
  - {transformers: 4.46.3, torch: 2.13.0, python: 3.11, why: cache objects are modules}
  - {transformers: 4.53.1, torch: 2.13.0, python: 3.11, why: the last key_cache objects}
  - {transformers: 4.55.4, torch: 2.8.0, python: 3.11, why: "the first caches of layers; generate takes cache_position"}
  - {transformers: 4.57.6, torch: 2.13.0, python: 3.11, why: the last of 4.x}
  - {transformers: 5.0.0, torch: 2.13.0, python: 3.11, why: no more tuples}
  - {transformers: 5.5.4, torch: 2.13.0, python: 3.11, why: cache_position is gone}
  - {transformers: 5.13.0, torch: 2.13.0, python: 3.11, why: "crop(0) still empties a cache"}
  - {transformers: 5.20.2, torch: 2.13.0, python: 3.11, why: crop refuses a positive length}
  - {transformers: 5.27.1, torch: 2.16.0, python: 3.15, why: "the newest of both; the keyword is cache="}
