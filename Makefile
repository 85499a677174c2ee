# Each command sets up all that it needs, inside the checkout.
#
#   make demo   quantizes a small language model and runs it; ARGS="--help" lists its options
#   make test   runs the C++ and the Python tests on every backend present
#
# CMAKE_ARGS go to CMake. For a quick build: CMAKE_ARGS=-DQK_CUDA_ARCHITECTURES=90a-real

PYTHON ?= python3

build := build/release
bin := .venv/bin
configure := $(bin)/cmake -S . -B $(build) -G Ninja $(CMAKE_ARGS)

export PATH := $(CURDIR)/$(bin):$(PATH)
export PYTHONPATH := $(CURDIR)/bindings/python
export QKERNELS_LIBRARY := $(CURDIR)/$(build)/libqkernels.so.1

.PHONY: demo test
.NOTPARALLEL:

demo: .venv/has-build .venv/has-demo
	$(configure) -DQK_BUILD_TESTS=OFF
	$(bin)/cmake --build $(build) --target qkernels
	$(bin)/python examples/demo/demo.py $(ARGS)

# The suites run outside CTest, which would hide what they skipped.
test: .venv/has-build .venv/has-test
	$(configure) -DQK_BUILD_TESTS=ON
	$(bin)/cmake --build $(build)
	$(bin)/ctest --test-dir $(build) --exclude-regex suite --output-on-failure --no-tests=error
	$(build)/tests/qkernels_tests
	$(build)/tests/qkernels_stress_tests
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
