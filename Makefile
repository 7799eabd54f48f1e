PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
KERNELS := $(shell find bart_prep -name '*.pyx' -o -name '*.pxd')

.PHONY: demo test lint bench sanitize test-train-image test-fairseq-0.12.2

demo: $(VENV)/.installed $(if $(CORPUS),,demo/corpus.txt)
	"$(BIN)/bart-prep" run "$${CORPUS:-demo/corpus.txt}" -o demo/out $(if $(CORPUS),,--vocab-size 4000)
	"$(BIN)/bart-prep" decode demo/out --limit 3

test: $(VENV)/.extra-test
	PATH="$(BIN):$$PATH" pytest -n 2 --dist loadfile $(ARGS)

lint: $(VENV)/.extra-lint
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	PATH="$(BIN):$$PATH" cython-lint $(KERNELS)
	if command -v shellcheck >/dev/null; then shellcheck .ci/run .ci/*.sh scripts/slurm/*.sh; fi

sanitize: $(VENV)/.extra-test $(VENV)/.extra-lint
	PATH="$(BIN):$$PATH" .ci/sanitize.sh $(ARGS)

test-train-image:
	.ci/try-train-image.sh

test-fairseq-0.12.2: $(VENV)/.extra-test
	PATH="$(BIN):$$PATH" .ci/try-fairseq-0.12.2.sh

bench: $(VENV)/.extra-bench
	"$(BIN)/python" -m compileall -q bart_prep
	"$(BIN)/python" benchmarks/run.py $(ARGS)

demo/corpus.txt: | $(VENV)/.installed
	mkdir -p demo
	"$(BIN)/python" scripts/demo_corpus.py $@

$(VENV)/.installed: pyproject.toml setup.py $(KERNELS)
	test -x "$(BIN)/python" || $(PYTHON) -m venv "$(VENV)"
	"$(BIN)/python" -m pip install --quiet --editable .
	touch $@

# The package is installed by now, so this adds an extra's libraries and compiles nothing again.
$(VENV)/.extra-%: $(VENV)/.installed
	"$(BIN)/python" -m pip install --quiet "bart-prep[$*]"
	touch $@
