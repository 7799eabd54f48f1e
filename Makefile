PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
KERNELS := $(shell find bart_prep -name '*.pyx' -o -name '*.pxd')

.PHONY: demo demo-train wheel test test-quick lint bench sanitize test-portable test-train-image test-fairseq-0.12.2

demo: $(VENV)/.installed $(if $(CORPUS),,demo/corpus.txt)
	"$(BIN)/bart-prep" run "$${CORPUS:-demo/corpus.txt}" -o demo/out $(if $(CORPUS),,--vocab-size 4000)
	"$(BIN)/bart-prep" decode demo/out --limit 3

demo-train: demo $(VENV)/.extra-train
	"$(BIN)/bart-prep" pretrain demo/out --engine transformers --config configs/pretrain-tiny.toml -- --use_cpu
	echo "The value of the <mask> is returned." | "$(BIN)/bart-prep" generate demo/out/checkpoints --max-length 32

wheel:
	PYTHON="$(PYTHON)" scripts/build-wheel.sh $(PYTHON_VERSION)

test: $(VENV)/.extra-test
	PATH="$(BIN):$$PATH" pytest -n 2 --dist loadfile $(ARGS)

test-quick: $(VENV)/.extra-test
	PATH="$(BIN):$$PATH" pytest -n 2 --dist loadfile -m "not (slow or fairseq or slurm or hub)" $(ARGS)

lint: $(VENV)/.extra-lint
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	PATH="$(BIN):$$PATH" cython-lint $(KERNELS)
	if command -v shellcheck >/dev/null; then shellcheck .ci/run .ci/*.sh scripts/*.sh scripts/slurm/*.sh; fi

sanitize: $(VENV)/.extra-test $(VENV)/.extra-lint
	PATH="$(BIN):$$PATH" .ci/sanitize.sh $(ARGS)

test-portable: $(VENV)/.extra-test $(VENV)/.extra-lint
	PATH="$(BIN):$$PATH" .ci/try-portable.sh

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
