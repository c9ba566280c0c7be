# A thin front for CMake. Every target but `all`, `install` and `clean` first installs what it needs.
#
#   make            build/diabolo and build/libdiabolo.so
#   make packages   install what `make` needs
#   make demo       run the bundled network on the bundled picture
#   make test       the C and Python tests; DIABOLO_MODELS may name a folder of extra models
#   make lint       formatting, static analysis, types, and the direction of includes
#   make test-asan  all tests under AddressSanitizer and UBSan
#   make test-tsan  the C tests of the library under ThreadSanitizer
#   make test-arm   the kernel tests on NEON, under qemu
#   make test-pip   `pip install .` into a new environment, and the tests of models there
#   make bench      the benchmarks, beside peers from conda-forge and PyPI
#   make install    headers, libraries, the command and diabolo.pc, under PREFIX

PREFIX ?= /usr/local
CMAKE_FLAGS ?=
PYTEST_FLAGS ?=
BENCH_FLAGS ?=
PYTHON ?= $(firstword $(wildcard /usr/bin/python3) python3)
CONDA ?= $(shell command -v micromamba || command -v mamba || command -v conda)
# A Python that already has the peers may be named instead.
BENCH_PYTHON ?= $(PEERS)/bin/python

VENV := build/venv
PEERS := build/peers
BENCHMARKS := inference batch_norm conv_transpose loading training training_accuracy scaling chart
C_FILES = $(shell git ls-files --cached --others --exclude-standard '*.[ch]')

export CMAKE_BUILD_PARALLEL_LEVEL ?= $(shell nproc)

# $(call configure,FOLDER,OPTIONS) and $(call build,FOLDER,OPTIONS,TARGETS)
configure = cmake -S . -B $(1) -G Ninja --log-level=WARNING $(2) $(CMAKE_FLAGS)
build = $(configure) && cmake --build $(1) $(addprefix --target ,$(3))
with_python = -DDIABOLO_PYTHON=ON -DPython_EXECUTABLE="$(abspath $(1))"
with_tests = -DDIABOLO_TESTS=ON $(call with_python,$(VENV)/bin/python)
ctest = ctest --test-dir $(1) --output-on-failure --no-tests=error --parallel $(CMAKE_BUILD_PARALLEL_LEVEL)
pytest = PYTHONPATH="$(CURDIR)/$(1)/python" DIABOLO_COMMAND=$(1)/diabolo $(VENV)/bin/python -m pytest $(PYTEST_FLAGS)

.PHONY: all packages demo test lint test-asan test-tsan test-arm test-pip bench install clean
.NOTPARALLEL:

all:
	$(call build,build)

packages: apt-build

demo: apt-build all
	demo/run.sh

test: apt-build apt-test $(VENV)/test.installed
	$(call build,build,$(with_tests))
	$(call ctest,build)
	$(call pytest,build)

lint: apt-build apt-test apt-lint $(VENV)/test.installed $(VENV)/lint.installed
	clang-format --dry-run --Werror $(C_FILES)
	$(VENV)/bin/python scripts/check_includes.py
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(call build,build,$(with_tests),diabolo_onnx_schema)
	$(VENV)/bin/python scripts/tidy.py build

# Python is not built with the sanitizer, so its runtime is preloaded, and with it the C++ library
# whose exceptions it intercepts. Python does not free everything, so only the C tests look for leaks.
test-asan: apt-build apt-test $(VENV)/test.installed
	$(call build,build/asan,$(with_tests) -DDIABOLO_SANITIZE=address$(comma)undefined)
	$(call ctest,build/asan)
	LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) libstdc++.so.6" \
	    ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 $(call pytest,build/asan) --capture=sys

# ThreadSanitizer needs a memory map that strong address randomisation can break.
test-tsan: apt-build apt-test
	$(call build,build/tsan,-DDIABOLO_TESTS=ON -DDIABOLO_CLI=OFF -DDIABOLO_SANITIZE=thread,library_tests)
	setarch -R $(call ctest,build/tsan) --exclude-regex '^kernels$$'

test-arm: apt-build apt-arm
	$(call build,build/aarch64,-DDIABOLO_KERNELS_ONLY=ON --toolchain cmake/aarch64.cmake)
	$(call ctest,build/aarch64) --verbose

test-pip: apt-build apt-python
	$(PYTHON) -m venv --clear build/pip
	build/pip/bin/pip install --quiet --constraint scripts/packages/test.pip '.[backend]' pytest
	build/pip/bin/pytest tests/python/test_model.py

bench: apt-build apt-python $(if $(filter $(PEERS)/%,$(BENCH_PYTHON)),$(PEERS)/installed)
	$(call build,build/bench/diabolo,-DDIABOLO_CLI=OFF $(call with_python,$(BENCH_PYTHON)),diabolo_python)
	status=0; for name in $(BENCHMARKS); do \
	    PYTHONPATH=build/bench/diabolo/python $(BENCH_PYTHON) bench/$$name.py $(BENCH_FLAGS) || status=1; \
	done; exit $$status

install: all
	cmake --install build --prefix "$(PREFIX)"

clean:
	rm -rf build dist

comma := ,

apt-%:
	@scripts/install-packages $*

$(VENV)/bin/pip: | apt-python
	$(PYTHON) -m venv $(VENV)

$(VENV)/%.installed: scripts/packages/%.pip | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet --requirement $<
	@touch $@

$(PEERS)/installed: scripts/packages/bench.conda scripts/packages/bench.pip
	$(if $(CONDA),,$(error The peers need micromamba, mamba or conda; or set BENCH_PYTHON to a Python that has them))
	$(CONDA) create --yes --prefix "$(abspath $(PEERS))" --override-channels --channel conda-forge --file $<
	$(PEERS)/bin/python -m pip install --quiet --requirement scripts/packages/bench.pip
	@touch $@
