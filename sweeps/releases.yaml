# The last patch of every minor release. Run it with: nox -t releases -j auto
install: ["--editable=.[test]"]
run: python sweeps/release.py
cells:
  - {transformers: ">=2.8,<4.23", torch: 1.7.1, python: 3.8, pick: minors}
  - {transformers: ">=4.23,<=5.27.1", torch: 2.13.0, python: 3.11, pick: minors}
