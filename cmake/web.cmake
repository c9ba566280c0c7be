# The engine of the npm package, under Emscripten: `make web` drives it. It is linked as simd.wasm; as
# relaxed.wasm, for engines that have fused multiply-adds; and as gpu.wasm, which has the back end "gpu" in place of "gl".
# All have threads, and also run where none can start.
set(DIABOLO_PROTOBUF_C_SOURCE "" CACHE PATH "The unpacked source of the protobuf-c that generates the ONNX reader")

set(CMAKE_POSITION_INDEPENDENT_CODE OFF)
set(CMAKE_C_FLAGS_RELEASE "-Oz -DNDEBUG")
add_compile_options(-pthread -msimd128)
add_library(Threads::Threads INTERFACE IMPORTED)
include(cmake/library.cmake)

add_library(diabolo_protobuf_c STATIC ${DIABOLO_PROTOBUF_C_SOURCE}/protobuf-c/protobuf-c.c)
target_include_directories(diabolo_protobuf_c SYSTEM PUBLIC ${DIABOLO_PROTOBUF_C_SOURCE})
target_compile_options(diabolo_protobuf_c PRIVATE -w)
add_library(PkgConfig::protobuf_c ALIAS diabolo_protobuf_c)
find_path(DIABOLO_ONNX_SCHEMA_DIR onnx.proto PATHS /usr/include/onnx /usr/local/include/onnx NO_CMAKE_FIND_ROOT_PATH)
include(cmake/onnx_schema.cmake)

# A page has no use for layers or checkpoint files, and so none for JSON.
file(GLOB model_sources CONFIGURE_DEPENDS
     src/onnx/*.c src/runtime/*.c src/runtime/roles/*.c src/gl/*.c src/gl/*/*.c src/tiling/*.c src/volume/*.c src/image/*.c src/vision/recorded_names.c src/record/*.c src/train/*.c src/train/loss/*.c src/data/*.c js/native/*.c)
list(FILTER model_sources EXCLUDE REGEX "/(context_egl|safetensors)\\.c$")
add_library(diabolo_models OBJECT ${model_sources})
target_include_directories(diabolo_models PRIVATE include src)
target_link_libraries(diabolo_models PRIVATE diabolo_onnx_schema)

file(GLOB gpu_sources CONFIGURE_DEPENDS src/gpu/*.c src/gpu/lower/*.c src/gpu/web/*.c)
add_library(diabolo_gpu OBJECT ${gpu_sources})
target_include_directories(diabolo_gpu PRIVATE include src)

foreach(target diabolo_kernels diabolo_models diabolo_gpu diabolo_onnx_schema diabolo_protobuf_c)
    target_compile_options(${target} PRIVATE -flto)
endforeach()

# Beside the kernels, these run for each tile or pixel. The rest is compiled for size.
file(GLOB warm_sources src/cpu/conv/*.c src/cpu/sweep.c src/tensor/*.c src/image/sampler.c src/image/*_tensor.c)
list(FILTER warm_sources EXCLUDE REGEX "_plan\\.c$")
set_source_files_properties(${warm_sources} PROPERTIES COMPILE_OPTIONS -Os)

# The vector kernels of these sources, as the object library diabolo_NAME. They unroll the loops that gain by it
# themselves, and an engine unrolls the rest.
function(diabolo_vector_kernels name sources)
    add_library(diabolo_${name} OBJECT ${sources})
    target_include_directories(diabolo_${name} PRIVATE include src)
    target_compile_definitions(diabolo_${name} PRIVATE DIA_ISA_HEADER="cpu/isa/wasm.h")
    target_compile_options(diabolo_${name} PRIVATE -O2 -ffp-contract=off -fno-math-errno ${ARGN}
                           "SHELL:-mllvm -unroll-runtime=false" "SHELL:-mllvm -unroll-allow-partial=false")
endfunction()

# On "gpu", shaders do the work of some kernels. gpu.wasm has those in their compact form, and so room for the shaders.
set(shaded "/(attention|depthwise|norm_narrow|norm_wide|outer_products|overlap_add|pooling|reduce|route_maxima|row_norm|softmax.*|winograd_(gradient|output|weights))\\.c$")
set(shaded_sources ${vector_sources})
list(FILTER shaded_sources INCLUDE REGEX ${shaded})
list(FILTER vector_sources EXCLUDE REGEX ${shaded})
diabolo_vector_kernels(compact "${shaded_sources}" -DDIA_ISA=wasm -DDIA_COMPACT_KERNELS -Os)

function(diabolo_instructions name)
    diabolo_vector_kernels(${name} "${vector_sources}" -DDIA_ISA=wasm ${ARGN})
    diabolo_vector_kernels(${name}_shaded "${shaded_sources}" -DDIA_ISA=wasm ${ARGN})
    diabolo_vector_kernels(${name}_x86 "${narrow_sources};src/cpu/kernels/table.c"
                           -DDIA_ISA=wasm_x86 -DDIA_BASE_ISA=wasm -DIS_ON_X86 ${ARGN})
endfunction()
diabolo_instructions(simd)
diabolo_instructions(relaxed -mrelaxed-simd)

set(interface ${PROJECT_SOURCE_DIR}/js/src/worker/engine.ts)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${interface})
file(READ ${interface} declarations)
string(REGEX MATCHALL "\n  _[a-z_]+" exports "${declarations}")
list(TRANSFORM exports STRIP)
list(JOIN exports "," exports)

# Emscripten would otherwise spend a minute on a C++ library. It asks for a later Binaryen than conda-forge has.
add_link_options(-sDEFAULT_TO_CXX=0 -Wno-version-check)
add_link_options(-pthread -sALLOW_MEMORY_GROWTH -Wno-pthreads-mem-growth -sSTACK_SIZE=1MB -sDEFAULT_PTHREAD_STACK_SIZE=1MB)

set(webgpu_imports ${PROJECT_SOURCE_DIR}/js/native/webgpu.js)
add_link_options(--js-library=${webgpu_imports})
# At the link LLVM inlines only what shrinks, and Binaryen's propagation would copy long constants into every use.
set(for_size -Wl,-mllvm,-inline-threshold=0 -Wl,-mllvm,-vectorize-slp=false -Wl,-mllvm,-ir-outliner
    -Wl,-mllvm,-unroll-runtime=false -Wl,-mllvm,-unroll-allow-partial=false
    -sBINARYEN_EXTRA_PASSES=--traps-never-happen,--skip-pass=precompute-propagate,-Oz,--reorder-functions)
set(shortener ${PROJECT_SOURCE_DIR}/scripts/shorten_constants.py)

function(diabolo_engine name)
    add_executable(${name} src/backends/table.c)
    target_link_libraries(${name} PRIVATE diabolo_kernels diabolo_models diabolo_onnx_schema ${ARGN})
    set_target_properties(${name} PROPERTIES LINK_DEPENDS "${webgpu_imports};${shortener}")
    target_link_options(${name} PRIVATE -O2 --no-entry -sEXPORT_ES6 -sENVIRONMENT=web,worker,node -sFORCE_FILESYSTEM
        -sEXPORTED_FUNCTIONS=${exports} -sEXPORTED_RUNTIME_METHODS=wasmMemory,UTF8ToString,addFunction,FS
        -sINCOMING_MODULE_JS_API=instantiateWasm,mainScriptUrlOrBlob,wasmMemory -sALLOW_TABLE_GROWTH
        -sPTHREAD_POOL_SIZE=Module.extraThreads -sMIN_WEBGL_VERSION=2 -sMAX_WEBGL_VERSION=2
        -sGL_SUPPORT_AUTOMATIC_ENABLE_EXTENSIONS=0 -sGL_ENABLE_GET_PROC_ADDRESS=0 ${for_size})
    add_custom_command(TARGET ${name} POST_BUILD COMMAND $ENV{EMSDK_PYTHON} ${shortener} ${name}.wasm)
endfunction()
diabolo_engine(simd diabolo_simd diabolo_simd_x86 diabolo_simd_shaded)
diabolo_engine(relaxed diabolo_relaxed diabolo_relaxed_x86 diabolo_relaxed_shaded)
diabolo_engine(gpu diabolo_simd diabolo_simd_x86 diabolo_compact diabolo_gpu)
target_compile_definitions(gpu PRIVATE DIA_HAS_WEBGPU DIA_LACKS_GL)

if(DIABOLO_TESTS)
    enable_testing()
    file(GLOB kernel_test_sources CONFIGURE_DEPENDS tests/kernels/*.c tests/kernels/gpu/*.c)
    add_library(diabolo_kernel_tests OBJECT ${kernel_test_sources})
    target_include_directories(diabolo_kernel_tests PRIVATE include src tests/kernels)
    target_compile_definitions(diabolo_kernel_tests PRIVATE HAS_GPU)
    # Emscripten's own longjmp calls through JavaScript, across which nothing can wait for the GPU.
    target_compile_options(diabolo_kernel_tests PRIVATE -O1 -sSUPPORT_LONGJMP=wasm)

    # They run in Node, and js/rig/table.js runs test_simd with --gpu in Chromium.
    foreach(name simd relaxed)
        add_executable(test_${name})
        target_link_libraries(test_${name} PRIVATE diabolo_kernel_tests diabolo_kernels diabolo_gpu
                              diabolo_${name} diabolo_${name}_x86 diabolo_${name}_shaded)
        target_link_options(test_${name} PRIVATE -O1 -sENVIRONMENT=node,web,worker -sEXIT_RUNTIME -sPTHREAD_POOL_SIZE=8
            -sSUPPORT_LONGJMP=wasm -sEXPORTED_FUNCTIONS=_main,_malloc
            -sEXPORTED_RUNTIME_METHODS=wasmMemory,wasmExports,stringToNewUTF8)
        add_test(NAME ${name} COMMAND test_${name})
    endforeach()
endif()
