# Each command sets up all that it needs, inside the checkout.
#
#   make demo   quantizes a small language model and runs it; ARGS="--help" lists its options
#   make test   runs the C++ and the Python tests on every backend present
#
# GPU kernels are slow to compile, so both build them for this machine's card alone. Without one,
# the demo builds none, and the tests build one format's for Hopper. CMAKE_ARGS go to CMake, and
# override that.

PYTHON ?= python3

build := build/release
bin := .venv/bin
has_gpu := $(filter GPU,$(shell nvidia-smi --list-gpus 2>/dev/null))
configure := $(bin)/cmake -S . -B $(build) -G Ninja \
  -DQK_CUDA_ARCHITECTURES=$(if $(has_gpu),native,90a-real) -DQK_CUDA_FORMATS=$(if $(has_gpu),,Int4)

export PATH := $(CURDIR)/$(bin):$(PATH)
export PYTHONPATH := $(CURDIR)/bindings/python
export QKERNELS_LIBRARY := $(CURDIR)/$(build)/libqkernels.so.1

.PHONY: demo test
.NOTPARALLEL:

demo: .venv/has-build .venv/has-demo
	@$(if $(has_gpu)$(CMAKE_ARGS),,echo "nvidia-smi finds no GPU, so this builds for the CPU alone.")
	$(configure) -DQK_CUDA=$(if $(has_gpu),AUTO,OFF) -DQK_BUILD_TESTS=OFF $(CMAKE_ARGS)
	$(bin)/cmake --build $(build) --target qkernels
	$(bin)/python examples/demo/demo.py $(ARGS)

# The suites run outside CTest, which would hide what they skipped.
test: .venv/has-build .venv/has-test
	$(configure) -DQK_CUDA=AUTO -DQK_BUILD_TESTS=ON $(CMAKE_ARGS)
	$(bin)/cmake --build $(build)
	$(bin)/ctest --test-dir $(build) --exclude-regex suite --output-on-failure --no-tests=error
	$(build)/tests/qkernels_tests
	$(build)/tests/qkernels_exit_tests
	$(bin)/python -m pytest

# One for each of the dependency groups in pyproject.toml.
.venv/has-%: pyproject.toml .venv/ready
	$(bin)/python -m pip install --quiet --group $*
	@touch $@

.venv/ready:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or \
	  sys.exit("This needs Python 3.11 or later; name one with PYTHON=...")'
	$(PYTHON) -m venv .venv
	$(bin)/python -m pip install --quiet "pip>=25.1"
	@touch $@
