# `make help` lists the targets. Each one sets up what it needs under .venvs/.

PYTHON ?= python3
TF ?= 2.22
MATRIX ?= 2.16 2.17 2.18 2.19 2.20 2.21 2.22
BUNDLE ?= $(MATRIX)
ARGS ?=
# XLA never unmaps the code that it compiles, and Linux allows a process 65,530
# mappings. A worker that runs over about 2,000 tests may crash on that limit. So there
# are more workers than cores, and `test-all` takes its tests in parts.
JOBS ?= 4
PARTS ?= 6

VENVS := $(CURDIR)/.venvs
VENV := $(VENVS)/tf-$(TF)
TOOLS := $(VENVS)/tools
PIP := $(TOOLS)/bin/python -m pip --disable-pip-version-check
CXX_FILES = $(shell find cc benchmarks -name '*.cc' -o -name '*.h')
export TF_CPP_MIN_LOG_LEVEL ?= 2

.PHONY: help kernels build demo test test-all matrix lint format bench bench-memory bench-gpu gpu-check wheel \
	install-test bazel-test sanitize clean

help:
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 14

# uv shares one copy of each package among the environments.
$(TOOLS)/.ready: requirements-tools.txt
	$(PYTHON) -m venv $(TOOLS)
	$(PIP) install -q -r requirements-tools.txt
	touch $@

UV := UV_SYSTEM_CERTS=1 $(TOOLS)/bin/uv
# The nightly is built on libc++, so it needs the clang that ziglang holds.
# Legacy Keras, which the patch's tests use, is released in step with TensorFlow.
tensorflow = $(if $(filter nightly,$1),tf-nightly tf-keras-nightly ziglang,'tensorflow==$1.*' 'tf_keras==$1.*')
# The oldest TensorFlow gets the oldest Keras. The newest cannot save with 2.17's NumPy 1.
KERAS_FOR_2.16 := 'keras==3.0.*'
KERAS_FOR_2.17 := 'keras<3.10'
$(VENVS)/tf-%/.ready: requirements-dev.txt Makefile | $(TOOLS)/.ready
	$(UV) venv -q --allow-existing -p $(TOOLS)/bin/python $(@D)
	$(UV) pip install --compile-bytecode -p $(@D) $(call tensorflow,$*) -r requirements-dev.txt \
		$(KERAS_FOR_$*)
	$(@D)/bin/python -c 'import site; print("$(CURDIR)", file=open(site.getsitepackages()[0] + "/checkout.pth", "w"))'
	touch $@

kernels: $(VENV)/.ready
	$(VENV)/bin/python setup.py -q build_ext --inplace

build: kernels ## Compile the kernels and the op library for TF=2.22.
	$(VENV)/bin/python -m tf_reduce_ops build

demo: build ## Train a small model with the stock norm under jit.
	$(VENV)/bin/python examples/digits.py

PYTEST = $(VENV)/bin/python -m pytest -q -n $(JOBS) --dist worksteal

test: build ## Run all but the slow tests on TF=2.22, or TF=nightly. ARGS go to pytest.
	$(PYTEST) -m 'not slow' $(ARGS)

test-all: build ## Run the slow tests too.
	for part in $$(seq $(PARTS)); do PART=$$part/$(PARTS) $(PYTEST) $(ARGS) || exit; done

matrix: ## Run the tests on every supported TensorFlow.
	set -e; for version in $(MATRIX); do $(MAKE) test-all TF=$$version; done

lint: $(VENV)/.ready ## Run ruff, clang-format and mypy.
	$(TOOLS)/bin/ruff check .
	$(TOOLS)/bin/ruff format --check .
	@$(TOOLS)/bin/clang-format --dry-run --Werror $(CXX_FILES)
	$(TOOLS)/bin/mypy --python-executable $(VENV)/bin/python

format: $(TOOLS)/.ready ## Format all code.
	$(TOOLS)/bin/ruff format -q .
	$(TOOLS)/bin/ruff check --fix -q .
	$(TOOLS)/bin/ruff format -q .
	@$(TOOLS)/bin/clang-format -i $(CXX_FILES)

bench: build ## Time us beside the peers. PEERS=1 installs JAX and PyTorch first.
	$(if $(PEERS),$(PIP) --python $(VENV)/bin/python install -q jax matplotlib 'torch==2.13.0')
	$(VENV)/bin/python -m benchmarks $(ARGS)

bench-memory: build ## Measure each function's peak memory, for each kind of input.
	$(VENV)/bin/python -m benchmarks.memory $(ARGS)

bench-gpu: build ## Measure the GPU lowering, in TensorFlow or else through JAX.
	$(UV) pip install -q -p $(VENV) jax
	$(VENV)/bin/python -m benchmarks.gpu $(ARGS)

gpu-check: build ## Compile the GPU lowering for three cards, with none present.
	$(UV) pip install -q -p $(VENV) -r requirements-gpu-check.txt
	$(VENV)/bin/python -m benchmarks.gpu.check $(ARGS)

wheel: $(TOOLS)/.ready ## Build a manylinux wheel. BUNDLE="2.19 2.22" holds fewer op libraries.
	set -e; for version in $(BUNDLE); do $(MAKE) kernels TF=$$version; done
	tools/wheel.sh $(TOOLS) $(BUNDLE:%=$(VENVS)/tf-%/bin/python)

install-test: $(TOOLS)/.ready ## Install a bundled wheel elsewhere and use it. ARGS=--all: every route.
	$(MAKE) wheel BUNDLE=$(TF)
	$(TOOLS)/bin/python tools/check_install.py --bundled $(TF) $(ARGS)

bazel-test: $(VENV)/.ready ## Build and test with Bazel, installing it if need be.
	TRO_PYTHON=$(VENV)/bin/python tools/bazel.sh test //... $(ARGS)

sanitize: build ## Test the kernels under AddressSanitizer and UBSan. QUICK=1: one instruction set.
	tools/sanitize.sh $(VENV)/bin/python $(ARGS)

clean: ## Remove what was built here. The op library's cache stays.
	rm -rf build dist .venvs bazel-* *.egg-info tf_reduce_ops/*.so
