# Every model type that generates, beside plain upstream code. Run it with: nox -t types
# timm needs a torchvision that fits the build of torch, which the older cell's may lack.
install: ["--editable=.[test]", pyyaml, scipy, "timm; python_version >= '3.15'"]
run: python sweeps/differential/run.py
cells:
  - {transformers: 4.46.3, torch: 2.13.0, python: 3.11}
  - {transformers: 4.57.6, torch: 2.13.0, python: 3.11}
  - {transformers: 5.27.1, torch: 2.16.0, python: 3.15}
