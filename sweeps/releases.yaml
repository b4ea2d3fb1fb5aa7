# The last patch of every minor release. Run it with: nox -t releases -j auto
install: ["--editable=.[test]"]
run: python sweeps/release.py
cells:
  - {transformers: ">=2.8,<=5.27.1", pick: minors}
