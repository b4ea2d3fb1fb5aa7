# For the weekly run, which finds out whether upstream's next change needs anything of compat.
install: ["--editable=.[test]"]
run: pytest --ignore=tests/matrix --ignore=tests/cli --ignore=tests/testing --ignore=tests/project
cells:
  - {transformers: [latest, main], torch: latest}
