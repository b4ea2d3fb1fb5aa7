# Run it with: nox -s bench
install: ["--editable=.[hub]", sentencepiece, onnx, onnx-diagnostic]
run: python benchmarks/run.py
cells:
  - {transformers: 4.35.2, torch: 2.13.0, python: 3.11, why: the last with tuples for every cache}
  - {transformers: 4.57.6, torch: 2.13.0, python: 3.11}
  - {transformers: 5.27.1, torch: 2.13.0, python: 3.11}
