# diabolo_kernels: everything below the ONNX reader. It needs only libc, so it cross-compiles alone.
file(GLOB kernel_sources CONFIGURE_DEPENDS
     src/base/*.c src/backend/*.c src/tensor/*.c src/graph/*.c src/ops/*.c src/ops/gradients/*.c src/passes/*.c src/passes/bands/*.c src/passes/integers/*.c src/passes/rules/*.c src/cpu/*.c src/cpu/conv/*.c src/cpu/lower/*.c)
add_library(diabolo_kernels OBJECT ${kernel_sources})
target_include_directories(diabolo_kernels PUBLIC include src)
target_link_libraries(diabolo_kernels PUBLIC Threads::Threads m)

# Planning clears and copies small structs all the time, for which gcc's default, `rep stos`, is slow to start.
if(CMAKE_C_COMPILER_ID STREQUAL GNU AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    target_compile_options(diabolo_kernels PRIVATE -mstringop-strategy=libcall)
endif()

# BatchNorm's work for each channel is plain loops over doubles, which count where channels are many.
set_source_files_properties(src/cpu/batch_norm_block.c src/cpu/batch_norm_stages.c PROPERTIES
                            COMPILE_OPTIONS "-fno-math-errno;$<$<CONFIG:Release>:-O3>")

# Every file of src/cpu/kernels is compiled once for each instruction set.
file(GLOB vector_sources CONFIGURE_DEPENDS src/cpu/kernels/*.c)
function(diabolo_instruction_set name)
    add_library(diabolo_${name} OBJECT ${vector_sources})
    target_include_directories(diabolo_${name} PRIVATE include src)
    target_compile_definitions(diabolo_${name} PRIVATE DIA_ISA=${name} DIA_ISA_HEADER="cpu/isa/${name}.h")
    target_compile_options(diabolo_${name} PRIVATE -ffp-contract=off -fno-math-errno ${ARGN})
endfunction()

# An extension compiles only the narrow products again, with its base's header and options, and then its own.
file(GLOB narrow_sources CONFIGURE_DEPENDS src/cpu/kernels/narrow_*.c)
function(diabolo_extension name base)
    add_library(diabolo_${name} OBJECT ${narrow_sources} src/cpu/kernels/table.c)
    target_include_directories(diabolo_${name} PRIVATE include src)
    target_compile_definitions(diabolo_${name} PRIVATE DIA_ISA=${name} DIA_BASE_ISA=${base} DIA_ISA_HEADER="cpu/isa/${base}.h")
    get_target_property(options diabolo_${base} COMPILE_OPTIONS)
    set_target_properties(diabolo_${name} PROPERTIES COMPILE_OPTIONS "${options};${ARGN}")
endfunction()

if(EMSCRIPTEN)
    return()
endif()

set(instruction_sets portable)
diabolo_instruction_set(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    list(APPEND instruction_sets avx2 avx_vnni avx512 avx512_vnni)
    diabolo_instruction_set(avx2 -mavx2 -mfma -mf16c)
    diabolo_instruction_set(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c)
    diabolo_extension(avx_vnni avx2 -mavxvnni)
    diabolo_extension(avx512_vnni avx512 -mavx512vnni)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
    list(APPEND instruction_sets neon neon_dot neon_i8mm)
    # gcc's early scheduler spills the register tile.
    diabolo_instruction_set(neon $<$<C_COMPILER_ID:GNU>:-fno-schedule-insns>)
    diabolo_extension(neon_dot neon -march=armv8.2-a+dotprod)
    diabolo_extension(neon_i8mm neon -march=armv8.2-a+dotprod+i8mm)
endif()

set(kernel_objects $<TARGET_OBJECTS:diabolo_kernels>)
foreach(name ${instruction_sets})
    list(APPEND kernel_objects $<TARGET_OBJECTS:diabolo_${name}>)
endforeach()

if(DIABOLO_KERNELS_ONLY)
    return()
endif()

# The GL back end only writes shaders and hands them over, so it is compiled for size. libEGL is loaded at run time.
file(GLOB gl_sources CONFIGURE_DEPENDS src/gl/*.c src/gl/lower/*.c)
list(FILTER gl_sources EXCLUDE REGEX "context_webgl")
add_library(diabolo_gl OBJECT ${gl_sources})
target_include_directories(diabolo_gl PRIVATE include src)
if(NOT DIABOLO_SANITIZE)
    target_compile_options(diabolo_gl PRIVATE $<$<CONFIG:Release>:-Os>)
endif()

# So does the WebGPU back end. It needs wgpu-native's headers now, and loads the library at run time.
find_path(DIABOLO_WEBGPU_DIR wgpu.h HINTS ${PROJECT_SOURCE_DIR}/build/tools/webgpu/include)
if(DIABOLO_WEBGPU_DIR)
    file(GLOB gpu_sources CONFIGURE_DEPENDS src/gpu/*.c src/gpu/lower/*.c src/gpu/native/*.c)
    target_sources(diabolo_gl PRIVATE ${gpu_sources})
    set_source_files_properties(src/gpu/native/context.c src/gpu/native/library.c PROPERTIES
                                COMPILE_OPTIONS "-idirafter;${DIABOLO_WEBGPU_DIR}")
    set_source_files_properties(src/backends/table.c PROPERTIES COMPILE_DEFINITIONS DIA_HAS_WEBGPU)
endif()

include(cmake/onnx_schema.cmake)
pkg_check_modules(jansson REQUIRED IMPORTED_TARGET jansson)
file(GLOB model_sources CONFIGURE_DEPENDS src/backends/*.c src/onnx/*.c src/runtime/*.c src/tiling/*.c src/volume/*.c src/image/*.c src/vision/*.c src/sound/*.c src/record/*.c src/train/*.c src/train/loss/*.c src/nn/*.c src/data/*.c src/quantise/*.c)
add_library(diabolo_models OBJECT ${model_sources})
# These run once for each file or layer, not for each plan or element.
file(GLOB cold_sources src/tiling/*.c src/vision/*.c src/volume/axes.c src/volume/session.c src/onnx/*.c src/nn/*.c src/record/*.c src/quantise/*.c src/train/loss/*.c
     src/train/classes.c src/train/features.c src/train/*_head.c src/train/lora*.c src/train/patterns.c
     src/sound/excerpt.c src/sound/options.c src/sound/plan.c src/sound/rate.c src/sound/results.c src/sound/run.c src/sound/session.c
     src/sound/states.c src/sound/statistics.c src/sound/stream_inputs.c src/sound/streamed.c)
list(FILTER cold_sources EXCLUDE REGEX "src/quantise/(observe|patches|rounding)|loss/targets|tiling/run")
if(NOT DIABOLO_SANITIZE)
    set_source_files_properties(${cold_sources} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-Os>)
endif()
target_include_directories(diabolo_models PRIVATE include src)
target_link_libraries(diabolo_models PRIVATE diabolo_onnx_schema PkgConfig::jansson)

set(library_objects ${kernel_objects} $<TARGET_OBJECTS:diabolo_gl> $<TARGET_OBJECTS:diabolo_models> $<TARGET_OBJECTS:diabolo_onnx_schema>)
add_library(diabolo SHARED ${library_objects})
add_library(diabolo_static STATIC ${library_objects})
set_target_properties(diabolo PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
set_target_properties(diabolo_static PROPERTIES OUTPUT_NAME diabolo)
foreach(library diabolo diabolo_static)
    target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
    target_link_libraries(${library} PRIVATE $<BUILD_INTERFACE:PkgConfig::protobuf_c> $<BUILD_INTERFACE:PkgConfig::jansson>
                          $<INSTALL_INTERFACE:protobuf-c> $<INSTALL_INTERFACE:jansson> Threads::Threads m ${CMAKE_DL_LIBS})
endforeach()
