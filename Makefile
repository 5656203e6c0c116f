PYTHON ?= $(shell command -v python3.11 || echo python3)
SUITE ?= starter
BIN := .venv/bin
ON_DEMAND := slow or slurm or bench or server or gpu
SOURCE_FOLDERS := $(shell find harness suites models metrics leaderboard -name __pycache__ -prune -o -type d -print)
INSTALL := $(BIN)/pip install --constraint constraints.txt --config-settings editable_mode=strict

.PHONY: install run test test-integration test-oldest test-gpu test-slurm test-server verify bench golden docs site lint

install: .venv/.linked

run: install
	$(BIN)/bias-bench run --method ckdebias --suite $(SUITE) $(ARGS)

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile $(ARGS)

test-integration: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile \
		-m 'integration and not ($(ON_DEMAND))' $(ARGS)

verify: install
	$(BIN)/pytest -m slow $(ARGS)

test-gpu: install
	@$(BIN)/python -c "import torch; torch.cuda.is_available() or exit('PyTorch finds no CUDA GPU. Install a build of it for your driver.')"
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 -m gpu tests/models/test_gpu.py $(ARGS)

test-slurm: install
	tests/slurm/cluster.sh $(BIN)/pytest -m slurm $(ARGS)

test-server: install build/llama/bin/llama-server build/ollama/bin/ollama
	LLAMA_SERVER=$(CURDIR)/build/llama/bin/llama-server OLLAMA=$(CURDIR)/build/ollama/bin/ollama \
		$(BIN)/pytest -m server tests/server $(ARGS)

bench: install build/peer/.installed build/lm-eval/.installed
	FAIRLMS_PYTHON=$(CURDIR)/build/peer/bin/python LM_EVAL_PYTHON=$(CURDIR)/build/lm-eval/bin/python \
		$(BIN)/pytest -m bench tests/benchmarks $(ARGS)

golden: install
	OMP_NUM_THREADS=1 PYTHONPATH=tests $(BIN)/python tests/scripts/golden.py $(ARGS)

docs: install
	PYTHONPATH=tests $(BIN)/python tests/scripts/generated.py $(ARGS)

site: install
	$(BIN)/mkdocs build --strict --config-file .mkdocs.yml

# Each library that pyproject.toml names, at the oldest version that it allows.
test-oldest:
	test -x build/oldest/bin/uv || ($(PYTHON) -m venv build/oldest && build/oldest/bin/pip install uv)
	build/oldest/bin/uv pip install --python build/oldest --resolution lowest-direct --reinstall-package bias-bench '.[dev]'
	OMP_NUM_THREADS=1 build/oldest/bin/pytest -n auto --maxprocesses 4 --dist loadfile \
		-m 'not ($(ON_DEMAND))' $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p bias_bench
	$(BIN)/lint-imports
	$(BIN)/lint-imports .importlinter.toml
	PYTHONPATH=tests $(BIN)/python tests/scripts/generated.py --check

# The peers that `make bench` times, apart from our own environment. Delete them at will.
build/peer/.installed:
	$(PYTHON) -m venv build/peer
	build/peer/bin/pip install --constraint constraints.txt fairlms==0.5.0 >&2
	touch $@

build/lm-eval/.installed:
	$(PYTHON) -m venv build/lm-eval
	build/lm-eval/bin/pip install --constraint constraints.txt 'lm-eval[hf]' >&2
	touch $@

build/llama/bin/llama-server:
	micromamba create --yes --prefix $(CURDIR)/build/llama --channel conda-forge 'llama.cpp=*=cpu*' >&2

build/ollama/bin/ollama:
	micromamba create --yes --prefix $(CURDIR)/build/ollama --channel conda-forge 'ollama=*=cpu*' >&2

.venv/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(INSTALL) --no-compile --editable '.[dev]' >&2
	@# Unlike pip, this uses every core. Some libraries hold files for other Pythons, which fail.
	@$(BIN)/python -m compileall -qq -j0 -x '/tests/' .venv/lib build/__editable__* 2>/dev/null || true
	touch $@ .venv/.linked

# A strict editable install links each file, so it is repeated when a folder's content changes.
.venv/.linked: .venv/.installed $(SOURCE_FOLDERS)
	@if [ -n "$$(find $(SOURCE_FOLDERS) -maxdepth 0 -newer $@ 2>&1)" ]; then \
		$(INSTALL) --quiet --no-deps --editable .; fi
	@touch $@
