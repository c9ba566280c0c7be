# A thin front for CMake. Every target but `all`, `install` and `clean` first installs what it needs.
#
#   make            build/diabolo and build/libdiabolo.so, and build/diabolo-mpi where MPI is installed
#   make packages   install what `make` and `pip install .` need
#   make demo       run the bundled network on the bundled picture
#   make test       the C and Python tests; DIABOLO_MODELS may name a folder of extra models
#   make lint       formatting, static analysis, types, and the direction of includes
#   make test-asan  all tests under AddressSanitizer and UBSan
#   make test-tsan  the C tests of the library under ThreadSanitizer
#   make test-gl    the whole operator table on GL, of which `make test` runs a fifth
#   make test-gpu   the same on WebGPU
#   make test-arm   the kernel tests on NEON, its dot product and i8mm, under qemu
#   make test-x86   the kernel tests on AVX-512 and VNNI, under Bochs
#   make test-mpi   training on several ranks, over shared memory and over TCP on loopback
#   make test-dist  runs each package in a root that holds nothing else, and checks its licences
#   make test-abi   refuses a change that would break a program built against abi/; `make abi` records additions
#   make test-fuzz  a short, seeded run of each fuzz target; `make fuzz` runs each for FUZZ_SECONDS
#   make bench      the benchmarks, beside peers from conda-forge and PyPI
#   make bench-gpu  checks and times gpu, gl and ONNX Runtime's WebGPU provider, on whatever adapter there is
#   make web        the npm package and the page, in build/web; `make serve-web` also serves the page
#   make test-web   the WebAssembly kernels, and the package and the page in Node and Chromium
#   make bench-web  WebAssembly, WebGPU and WebGL in Chromium, beside onnxruntime-web
#   make windows    the Windows zip, in dist
#   make test-windows  the kernel tests under Wine, and the command from that zip against the Linux one
#   make test-macos compiles and links for macOS
#   make docs       the C reference, in build/docs
#   make dist       every package, in dist; `make archive`, `deb`, `sdist`, `wheel` or `npm` gives one
#   make install    headers, libraries, the command and the manual, under PREFIX

PREFIX ?= /usr/local
CMAKE_FLAGS ?=
PYTEST_FLAGS ?=
BENCH_FLAGS ?=
FUZZ_SECONDS ?= 1200
FUZZ_TARGETS ?= $(basename $(notdir $(wildcard tests/fuzz/*.c)))
PYTHON ?= $(firstword $(wildcard /usr/bin/python3) python3)
CONDA ?= $(shell command -v micromamba || command -v mamba || command -v conda)
# A Python that already has the peers may be named instead.
BENCH_PYTHON ?= $(PEERS)/bin/python

TOOLS ?= build/tools
VENV := build/venv
PEERS := build/bench-peers
EXPORTERS := build/bench-exporters
CONVERTERS := build/bench-converters
WEBGPU := build/tools/webgpu
LAVAPIPE := $(if $(CONDA),$(abspath $(WEBGPU)),/usr)/share/vulkan/icd.d/lvp_icd.$(shell uname -m).json
BENCHMARKS := inference int8 fast batch_norm conv_transpose loading training budget training_accuracy zoo_steps sound volumes slides scaling ranks chart
C_FILES = $(shell git ls-files --cached --others --exclude-standard '*.[ch]')

export CMAKE_BUILD_PARALLEL_LEVEL ?= $(shell nproc)

# The wheel is compiled from a copy of the sources. ccache gives it the objects of the folder `build`.
CCACHE ?= $(shell command -v ccache)
export CCACHE_DIR ?= $(CURDIR)/build/ccache
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_DEPEND := 1
with_ccache = -DCMAKE_C_COMPILER_LAUNCHER=$(CCACHE)

# $(call configure,FOLDER,OPTIONS) and $(call build,FOLDER,OPTIONS,TARGETS)
configure = cmake -S . -B $(1) -G Ninja --log-level=WARNING $(if $(filter build,$(1)),$(with_ccache)) $(2) $(CMAKE_FLAGS)
build = $(configure) && cmake --build $(1) $(addprefix --target ,$(3))
with_python = -DDIABOLO_PYTHON=ON -DPython_EXECUTABLE="$(abspath $(1))"
with_tests = -DDIABOLO_TESTS=ON $(call with_python,$(VENV)/bin/python)
# The tests use the software driver, unless the caller names another.
on_lavapipe = env VK_DRIVER_FILES="$${VK_DRIVER_FILES:-$(LAVAPIPE)}"
ctest = $(on_lavapipe) ctest --test-dir $(1) --output-on-failure --no-tests=error --parallel $(CMAKE_BUILD_PARALLEL_LEVEL)
pytest = $(on_lavapipe) PYTHONPATH="$(CURDIR)/$(1)/python" DIABOLO_COMMAND=$(1)/diabolo $(VENV)/bin/python -m pytest $(PYTEST_FLAGS)
in_parallel = --numprocesses $(CMAKE_BUILD_PARALLEL_LEVEL) --dist worksteal
install_tool = rm -rf $(@D) && \
    $(CONDA) create --yes --quiet --prefix "$(abspath $(@D))" --override-channels --channel conda-forge --file $< && touch $@

.PHONY: all packages webgpu demo test lint test-asan test-tsan test-gl test-gpu test-arm test-x86 test-mpi test-abi abi docs test-fuzz fuzz fuzzers bench bench-gpu install clean
.NOTPARALLEL:

all:
	$(call build,build)

packages: apt-build apt-mpi apt-python webgpu

demo: packages all
	demo/run.sh

test: apt-build apt-mpi apt-test webgpu $(VENV)/test.installed
	$(call build,build,$(with_tests))
	$(call ctest,build)
	$(call pytest,build) $(in_parallel)

lint: apt-build apt-mpi apt-test webgpu docs $(VENV)/test.installed $(VENV)/lint.installed lint-js
	clang-format --dry-run --Werror $(C_FILES)
	$(VENV)/bin/python scripts/check_includes.py
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(call build,build,$(with_tests),diabolo_onnx_schema)
	$(VENV)/bin/python scripts/tidy.py build

# Python is not built with the sanitizer, so its runtime is preloaded, and with it the C++ library
# whose exceptions it intercepts. Python does not free everything, so only the C tests look for leaks.
test-asan: apt-build apt-test webgpu $(VENV)/test.installed
	$(call build,build/asan,$(with_tests) -DDIABOLO_SANITIZE=address$(comma)undefined)
	$(call ctest,build/asan)
	LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) libstdc++.so.6" \
	    ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 $(call pytest,build/asan) $(in_parallel) --capture=sys

# ThreadSanitizer needs a memory map that strong address randomisation can break.
test-tsan: apt-build apt-test webgpu
	$(call build,build/tsan,-DDIABOLO_TESTS=ON -DDIABOLO_CLI=OFF -DDIABOLO_SANITIZE=thread,library_tests)
	setarch -R $(call ctest,build/tsan) --exclude-regex '^kernels'

test-gl: apt-build apt-test webgpu
	$(call build,build,-DDIABOLO_TESTS=ON,test_kernels)
	$(call ctest,build) --build-config whole --tests-regex gl_whole

test-gpu: apt-build apt-test webgpu
	$(call build,build,-DDIABOLO_TESTS=ON,test_kernels)
	$(call ctest,build) --build-config whole --tests-regex gpu_whole

test-arm: apt-build apt-arm
	$(call build,build/aarch64,-DDIABOLO_KERNELS_ONLY=ON --toolchain cmake/aarch64.cmake)
	$(call ctest,build/aarch64) --verbose

test-x86: apt-build apt-test apt-x86
	$(call build,build,-DDIABOLO_TESTS=ON,bochs_tests)
	$(call ctest,build) --build-config bochs --tests-regex ^bochs

test-mpi: apt-build apt-mpi apt-test webgpu $(VENV)/test.installed
	$(call build,build,$(with_tests))
	$(call pytest,build) tests/mpi

docs: apt-lint
	doxygen

test-abi abi: apt-build apt-mpi apt-abi webgpu
	$(call build,build/abi,-DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS=-DDIA_COMPACT_KERNELS -DDIABOLO_CLI=OFF -DDIABOLO_MPI=ON)
	abi/run $(if $(filter abi,$@),record,check) build/abi

fuzzers: apt-build apt-test apt-fuzz $(VENV)/test.installed
	$(call build,build/fuzz,-DCMAKE_C_COMPILER=clang -DDIABOLO_TESTS=ON \
	    -DDIABOLO_SANITIZE=address$(comma)undefined$(comma)fuzzer-no-link,fuzzers)

# $(call fuzz,CORPUS,OPTIONS)
fuzz = $(VENV)/bin/python tests/fuzz/seeds.py $(1) && echo $(FUZZ_TARGETS) | xargs -n 1 | \
    xargs -P $(CMAKE_BUILD_PARALLEL_LEVEL) -I {} tests/fuzz/run build/fuzz $(1) {} $(2)

test-fuzz: fuzzers all
	rm -rf build/fuzz/short
	$(call fuzz,build/fuzz/short,-seed=1 -runs=30000)
	$(VENV)/bin/python tests/fuzz/damage.py build/diabolo demo/upscaler.onnx demo/cat.png

fuzz: fuzzers
	$(call fuzz,build/fuzz/corpus,-max_total_time=$(FUZZ_SECONDS))

bench: apt-build apt-mpi apt-python webgpu all $(if $(filter $(PEERS)/%,$(BENCH_PYTHON)),$(PEERS)/installed) \
    $(if $(DIABOLO_CONVERTERS),,$(CONVERTERS)/installed) $(if $(DIABOLO_ZOO),,build/bench/zoo/made) \
    $(if $(DIABOLO_EXPORTERS),,$(EXPORTERS)/installed)
	$(call build,build/bench/diabolo,-DDIABOLO_CLI=OFF $(call with_python,$(BENCH_PYTHON)),diabolo_python)
	status=0; for name in $(BENCHMARKS); do \
	    PYTHONPATH=build/bench/diabolo/python $(BENCH_PYTHON) bench/$$name.py $(BENCH_FLAGS) || status=1; \
	done; exit $$status

# The peer has only the system's Vulkan loader, so it is told of lavapipe too.
beside_lavapipe = $(if $(CONDA),VK_ADD_DRIVER_FILES="$(LAVAPIPE)") PYTHONPATH=build/bench/diabolo/python
bench-gpu: apt-build webgpu $(if $(filter $(PEERS)/%,$(BENCH_PYTHON)),$(PEERS)/installed)
	$(call build,build/bench/diabolo,-DDIABOLO_CLI=OFF $(call with_python,$(BENCH_PYTHON)),diabolo_python)
	$(beside_lavapipe) $(BENCH_PYTHON) bench/gpu.py $(BENCH_FLAGS)
	$(if $(BENCH_FLAGS),,$(beside_lavapipe) $(BENCH_PYTHON) bench/gpu_training.py)

install: all
	cmake --install build --prefix "$(PREFIX)"
	if [ -z "$(DESTDIR)" ] && [ -w /etc/ld.so.cache ]; then PATH="$$PATH:/sbin" ldconfig; fi

clean:
	rm -rf build dist js/dist js/node_modules

include js/web.mk
include packaging/dist.mk
include cmake/ports/ports.mk

comma := ,

apt-%:
	@scripts/install-packages $*

webgpu: $(WEBGPU)/installed

ifeq ($(CONDA),)
webgpu: apt-webgpu
$(WEBGPU)/installed: scripts/packages/webgpu.pip | $(VENV)/bin/pip
	rm -rf $(@D)
	$(VENV)/bin/pip install --quiet --no-deps --target $(@D) --requirement $<
	@touch $@
else
$(WEBGPU)/installed: scripts/packages/webgpu.conda
	$(install_tool)
endif

$(VENV)/bin/pip: | apt-python
	$(PYTHON) -m venv $(VENV)

$(VENV)/%.installed: scripts/packages/%.pip | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet --no-warn-conflicts --requirement $<
	@touch $@

$(VENV)/test.installed: $(VENV)/clients.installed

$(VENV)/clients.installed: scripts/packages/clients.pip | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet --no-deps --requirement $<
	@touch $@

# An environment from the lists NAME.conda and NAME.pip.
build/%/installed: scripts/packages/%.conda scripts/packages/%.pip
	$(if $(CONDA),,$(error The benchmarks need micromamba, mamba or conda; bench/README.md says how to do without))
	$(CONDA) create --yes --prefix "$(abspath $(@D))" --override-channels --channel conda-forge --file $<
	$(@D)/bin/python -m pip install --quiet --requirement $(word 2,$^)
	@touch $@

build/bench/zoo/made: bench/zoo.json | $(EXPORTERS)/installed
	$(EXPORTERS)/bin/python bench/zoo_maker.py
	@touch $@
