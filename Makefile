# Each target sets up what it needs in .venv. ARGS goes to pytest: make bench ARGS="-k conv"
PYTHON ?= python3
SLOWDOWN ?= 20%

VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
PYTEST := $(BIN)/python -m pytest
# Folders are listed too, so that removing a file also causes a build.
NATIVE := CMakeLists.txt $(shell find cmake csrc) pynet/estimators/_loop.py \
  pynet/estimators/_intrinsics.pxd
OTHER_BUILD := PATH="$(abspath $(BIN)):$$PATH" tests/robustness/builds.sh
BUILD_REQUIREMENTS := import tomllib; \
  print(*tomllib.load(open("pyproject.toml", "rb"))["build-system"]["requires"], sep="\n")

.PHONY: demo gallery reference test test-keras test-cuda simulate-cuda sanitize portability release-check lint clean
.PHONY: sanitize-cuda bench bench-save bench-compare
.NOTPARALLEL:

demo: $(VENV)/has-demo
	$(BIN)/python examples/digits.py

# Redraws the pictures of the docs. It needs Graphviz's dot.
gallery: $(VENV)/has-test
	$(BIN)/python docs/images/redraw.py $(ARGS)
	$(BIN)/python docs/images/speed.py

# Rewrites docs/reference.md from the docstrings.
reference: $(VENV)/has-test
	$(BIN)/python -m docs.make_reference

test: $(VENV)/has-test
	$(PYTEST) --ignore=tests/keras --ignore=tests/pytorch --ignore-glob='tests/interop/test_onnx*.py' $(ARGS)

test-keras: $(VENV)/has-test $(VENV)/has-oracles
	KERAS_BACKEND=jax $(PYTEST) tests/keras tests/pytorch tests/interop/test_onnx*.py $(ARGS)

# Fetches nvcc if there is none. CUDAARCHS=90 builds for that GPU, rather than for the oldest.
test-cuda: $(VENV)/has-test
	$(OTHER_BUILD) cuda $(ARGS)

# The same tests with the GPU's kernels run on the host, which needs nothing of CUDA.
simulate-cuda: $(VENV)/has-test
	$(OTHER_BUILD) cuda_on_host $(ARGS)

# The kernels' tests under AddressSanitizer and UBSan. Quickly: BASELINE_ONLY=ON ARGS=--every=7
sanitize: $(VENV)/has-test
	$(OTHER_BUILD) sanitize $(ARGS)

sanitize-cuda: $(VENV)/has-test
	$(OTHER_BUILD) sanitize_cuda_on_host $(ARGS)

# Needs Debian's clang, g++-aarch64-linux-gnu and qemu-user, or their like.
portability: $(VENV)/has-test
	$(OTHER_BUILD) symbols
	$(OTHER_BUILD) old_processors
	$(OTHER_BUILD) clang_without_openmp $(ARGS)
	$(OTHER_BUILD) arm $(ARGS)

# Builds dist/ from the last commit, and tries each way to install it. Needs Linux.
release-check:
	PYTHON=$(PYTHON) bash .ci/release

lint: $(VENV)/has-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	find csrc tests \( -name '*.cpp' -o -name '*.h' -o -name '*.cu' \) -exec $(BIN)/clang-format --dry-run --Werror {} +
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

bench: $(VENV)/has-bench
	$(PYTEST) bench $(ARGS)

bench-save: $(VENV)/has-bench
	$(PYTEST) bench -m "not peer" --benchmark-autosave $(ARGS)

# Fails if a case is slower than in the last saved run by more than SLOWDOWN.
bench-compare: $(VENV)/has-bench
	$(PYTEST) bench -m "not peer" --benchmark-compare --benchmark-compare-fail=min:$(SLOWDOWN) $(ARGS)

clean:
	rm -rf $(VENV) build dist

# The build tools stay in the environment, so that a later build compiles only what changed.
$(VENV)/build-tools: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	@$(BIN)/python -c '$(BUILD_REQUIREMENTS)' > $@.txt
	$(PIP) --requirement $@.txt cmake ninja
	@touch $@

# An editable install with one extra: Python comes from the checkout, the native module from .venv.
$(VENV)/has-%: $(VENV)/build-tools $(NATIVE)
	$(PIP) --no-build-isolation --editable ".[$*]"
	@touch $@
