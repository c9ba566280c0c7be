# The cross builds, for the Makefile at the top.

SOURCES := protobuf-c jansson popt libexif nifticlib libsoxr libsndfile libogg libvorbis flac opus mpg123 lame
PORT_TOOLS := $(TOOLS)/sources/installed $(TOOLS)/webgpu-windows/installed
port = --toolchain cmake/ports/$(1)/toolchain.cmake -DDIABOLO_TOOLS="$(abspath $(TOOLS))" -DDIABOLO_MPI=OFF -DDIABOLO_INSTALL=OFF
with_wine = DIABOLO_WINDOWS="$(abspath build/windows/package/unpacked)" \
    WINEPREFIX="$(abspath build/wine)" WINEDEBUG=-all WINEDLLOVERRIDES="mscoree,mshtml,winemenubuilder.exe=d"

.PHONY: windows test-windows test-macos

WINDOWS_TOOLS := apt-build apt-windows $(PORT_TOOLS) $(TOOLS)/windows/installed
# `make test-windows QUICK=OFF` tests the very zip of `make windows`, and takes minutes more to build it.
QUICK ?= ON

# $(call windows_zip,QUICK,TARGETS) leaves it in build/windows/package.
windows_zip = $(call build,build/windows,$(call port,windows) -DDIABOLO_QUICK=$(1),diabolo_command $(2)) && \
    (cd build/windows && rm -rf package && cpack -B package)

windows: $(WINDOWS_TOOLS)
	$(call windows_zip,OFF)
	mkdir -p dist && cp build/windows/package/*.zip dist

# Wine's server stays up meanwhile, which spares each program its start. Debian's Wine has no preloader, so a heap at a
# random address now and then lands on a page that Windows needs, and the program does not start.
test-windows: $(WINDOWS_TOOLS) apt-wine apt-test webgpu $(VENV)/test.installed
	$(call build,build,$(with_tests),diabolo_command diabolo_python)
	$(call windows_zip,$(QUICK),test_kernels)
	cd build/windows/package && cmake -E tar xf *.zip && mv diabolo-*/ unpacked
	export $(with_wine) && mkdir -p "$$WINEPREFIX" && trap 'wineserver --kill' EXIT && \
	    wineserver --persistent && setarch -R wineboot --init >build/windows/wineboot.log 2>&1 && \
	    setarch -R $(call ctest,build/windows) && setarch -R $(subst build/diabolo,tests/windows/diabolo,$(call pytest,build)) $(in_parallel) @tests/windows/selection.txt

# Nothing can run it, so nothing is optimised.
test-macos: apt-build apt-macos $(PORT_TOOLS) $(VENV)/macos.installed
	export PATH="$$($(VENV)/bin/python -c 'import ziglang; print(*ziglang.__path__)'):$$PATH" && \
	    $(call build,build/macos,$(call port,macos) -DCMAKE_BUILD_TYPE=None -DCMAKE_C_COMPILER_LAUNCHER=,diabolo_command)

$(TOOLS)/sources/installed: cmake/ports/ports.mk | apt-sources
	scripts/fetch-source $(@D) $(SOURCES)
	@touch $@

$(TOOLS)/webgpu-windows/installed: scripts/packages/webgpu.pip | $(VENV)/bin/pip
	rm -rf $(@D)
	$(VENV)/bin/pip install --quiet --no-deps --platform win_amd64 --only-binary :all: --target $(@D) --requirement $<
	@touch $@

$(TOOLS)/windows/installed: export CONDA_SUBDIR = win-64
$(TOOLS)/windows/installed: export CONDA_OVERRIDE_WIN = 10
