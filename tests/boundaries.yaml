# What matrix.yaml lacks to have a cell on each side of every change record, and on the last release that has the
# original of each backport. Only the tests of those run here.
install: ["--editable=.", pytest, safetensors]
run: pytest tests/changes tests/imports/test_backports.py --deselect tests/changes/test_training_changes.py
cells:
  - {transformers: 4.27.4, torch: 2.13.0, python: 3.11, why: the last torch_int_div; OPT needs a mask}
  - {transformers: 4.34.1, torch: 2.13.0, python: 3.11, why: Mistral's first window}
  - {transformers: 4.37.2, torch: 2.13.0, python: 3.11, why: the last _expand_mask}
  - {transformers: 4.38.2, torch: 2.13.0, python: 3.11, why: the last top_k_top_p_filtering}
  - {transformers: 4.42.4, torch: 2.13.0, python: 3.11, why: GPT-2 needs a mask}
  - {transformers: 4.48.3, torch: 2.13.0, python: 3.11, why: the last LogitsWarper}
  - {transformers: 4.49.0, torch: 2.13.0, python: 3.11, why: the last AdamW}
  - {transformers: 4.56.2, torch: 2.13.0, python: 3.11, why: BART's cache has its encoder's depth}
  - {transformers: 5.24.0, torch: 2.13.0, python: 3.11, why: no modeling_attn_mask_utils}
