# The browser's targets, for the Makefile above. The toolchain comes from conda-forge, and lives in TOOLS.

WEB := build/web

has_node := $(shell command -v npm >/dev/null && node -p '"20.19".localeCompare(process.versions.node, "en", {numeric: true}) < 0')
own_node := $(if $(filter true,$(has_node)),,$(TOOLS)/node/installed)
with_node = PATH="$(if $(own_node),$(abspath $(TOOLS))/node/bin:)$$PATH"
npm = cd js && $(with_node) npm --silent
with_emscripten = PATH="$$PATH:$(abspath $(TOOLS))/emscripten/bin" EM_BINARYEN_ROOT="$(abspath $(TOOLS))/binaryen" \
    EMSDK_PYTHON="$(abspath $(TOOLS))/emscripten/bin/python3"
MODULES := js/node_modules/.package-lock.json

.PHONY: web serve-web test-web bench-web lint-js wasm

wasm: apt-build $(TOOLS)/emscripten/installed $(TOOLS)/binaryen/installed $(TOOLS)/protobuf-c/installed
	export $(with_emscripten) && emcmake $(call configure,$(WEB)/wasm,-DDIABOLO_TESTS=ON \
	    -DDIABOLO_PROTOBUF_C_SOURCE="$(abspath $(TOOLS))/protobuf-c") && \
	    cmake --build $(WEB)/wasm --target simd relaxed gpu

web: wasm $(MODULES)
	rm -rf js/dist && mkdir js/dist
	cp $(foreach name,simd relaxed gpu,$(WEB)/wasm/$(name).js $(WEB)/wasm/$(name).wasm) LICENSE js/dist
	packaging/licences.py js/dist/licences $(TOOLS)/protobuf-c /usr/include/onnx/onnx.proto
	cp $(TOOLS)/emscripten/lib/emscripten-*/LICENSE js/dist/LICENSE.emscripten
	cp $(TOOLS)/emscripten/lib/emscripten-*/system/lib/libc/musl/COPYRIGHT js/dist/LICENSE.musl
	$(npm) run build && rm -f ../$(WEB)/*.tgz && $(with_node) npm --silent pack --pack-destination ../$(WEB)
	@echo "The package is in $(WEB), and the page in $(WEB)/page. \`make serve-web\` serves it."

serve-web: web
	$(npm) run serve

test-web: apt-browser web
	$(with_emscripten) cmake --build $(WEB)/wasm --target test_simd test_relaxed
	$(call ctest,$(WEB)/wasm)
	$(npm) run table -- --one-in 50
	$(npm) test

bench-web: apt-browser web
	$(npm) run bench -- $(BENCH_FLAGS)

lint-js: $(MODULES)
	$(npm) run lint

$(MODULES): js/package.json js/package-lock.json | $(own_node)
	cd js && $(with_node) npm ci --ignore-scripts --no-audit --no-fund

$(TOOLS)/protobuf-c/installed: scripts/fetch-source | apt-build apt-sources
	scripts/fetch-source $(TOOLS) protobuf-c
	@touch $@

.PRECIOUS: $(TOOLS)/%/installed
$(TOOLS)/%/installed: scripts/packages/%.conda
	$(if $(CONDA),,$(error Installing $* needs micromamba, mamba or conda))
	$(install_tool)
