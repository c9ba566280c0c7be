# The packages, for the Makefile at the top. Each is put together in STAGE, and ends in dist.

STAGE := build/dist
VERSION := $(shell sed -n 's/.*define DIA_VERSION "\(.*\)"/\1/p' include/diabolo/base.h)
SOURCE_PACKAGE := diabolo-$(VERSION)
ARCHIVE := diabolo-$(VERSION)-linux-$(shell uname -m)
FOREIGN_PARTS := /usr/include/onnx/onnx.proto $(WEBGPU)/include/webgpu.h $(WEBGPU)/lib/libwgpu_native.so
python_build = $(VENV)/bin/python -m build --no-isolation --skip-dependency-check

.PHONY: dist archive deb sdist wheel npm test-dist

dist: archive deb wheel npm windows

archive: apt-build apt-dist webgpu all $(VENV)/dist.installed
	rm -rf $(STAGE)/$(ARCHIVE) dist/*-linux-*.tar.gz
	cmake --install build --prefix $(STAGE)/$(ARCHIVE) --component Unspecified --strip >/dev/null
	$(VENV)/bin/python packaging/bundle.py $(STAGE)/$(ARCHIVE) dist $(FOREIGN_PARTS)

deb: apt-build apt-dist webgpu all
	rm -rf $(STAGE)/deb $(STAGE)/licences dist/*.deb
	packaging/licences.py $(STAGE)/licences $(FOREIGN_PARTS)
	cd build && cpack -B ../$(STAGE)/deb
	mkdir -p dist && mv $(STAGE)/deb/*.deb dist

sdist: $(VENV)/dist.installed
	rm -f dist/diabolo-*.[0-9].tar.gz
	$(python_build) --sdist --outdir dist

# It is built from the source package, laid out as the checkout is, so that ccache has nearly every object.
wheel: apt-build apt-dist webgpu all sdist
	rm -rf $(STAGE)/$(SOURCE_PACKAGE) $(STAGE)/*.whl dist/*.whl
	mkdir -p $(STAGE) && tar -xf dist/$(SOURCE_PACKAGE).tar.gz -C $(STAGE)
	$(as_in_build) $(python_build) --wheel --outdir $(STAGE) $(STAGE)/$(SOURCE_PACKAGE) \
	    -C cmake.define.DIABOLO_WEBGPU_DIR="$(abspath $(WEBGPU))/include"
	$(VENV)/bin/python packaging/bundle.py $(STAGE)/*.whl dist $(FOREIGN_PARTS) /usr/include/dlpack/dlpack.h

npm: web
	mkdir -p dist && rm -f dist/*.tgz && cp $(WEB)/*.tgz dist

# `make test-windows` tests the zip.
test-dist: archive deb wheel npm $(VENV)/test.installed $(TOOLS)/oldest-python/installed
	$(as_in_build) $(with_node) $(on_lavapipe) $(VENV)/bin/python -m pytest $(PYTEST_FLAGS) tests/packages

# Has pip compile with the same commands as the folder `build` did.
as_in_build = CC="$(CC)" SKBUILD_BUILD_DIR=build CMAKE_ARGS="$(with_ccache) $(CMAKE_FLAGS)"
