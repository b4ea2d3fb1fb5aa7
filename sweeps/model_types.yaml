# Every causal and encoder-decoder model type. Run it with: nox -t types -j auto
install: ["--editable=.[test]"]
run: python sweeps/model_types.py
cells:
  - transformers: 4.57.6
  - transformers: 5.27.1
