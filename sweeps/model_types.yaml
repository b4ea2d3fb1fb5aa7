# Every causal and encoder-decoder model type. Run it with: nox -t types -j auto
install: ["--editable=.[test]"]
run: python sweeps/model_types.py
cells:
  - {transformers: 4.57.6, torch: 2.13.0, python: 3.11}
  - {transformers: 5.27.1, torch: 2.13.0, python: 3.11}
