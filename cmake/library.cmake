# diabolo_kernels: everything below the ONNX reader. It needs only libc, so it cross-compiles alone.
if(WIN32)
    set(system windows)
else()
    set(system posix)
endif()
file(GLOB kernel_sources CONFIGURE_DEPENDS src/base/os/*.c src/base/os/${system}/*.c
     src/base/*.c src/backend/*.c src/tensor/*.c src/graph/*.c src/ops/*.c src/ops/gradients/*.c src/passes/*.c src/passes/bands/*.c src/passes/integers/*.c src/passes/rules/*.c src/cpu/*.c src/cpu/conv/*.c src/cpu/lower/*.c)
add_library(diabolo_kernels OBJECT ${kernel_sources})
target_include_directories(diabolo_kernels PUBLIC include src)
target_link_libraries(diabolo_kernels PUBLIC Threads::Threads m)

# Planning clears and copies small structs all the time, for which gcc's default, `rep stos`, is slow to start.
if(CMAKE_C_COMPILER_ID STREQUAL GNU AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    target_compile_options(diabolo_kernels PRIVATE -mstringop-strategy=libcall)
    set_property(SOURCE src/runtime/batch_norm.c PROPERTY COMPILE_OPTIONS -mstringop-strategy=libcall)
endif()

# BatchNorm's work for each channel is plain loops over doubles, which count where channels are many.
set_source_files_properties(src/cpu/batch_norm_block.c src/cpu/batch_norm_stages.c PROPERTIES
                            COMPILE_OPTIONS "-fno-math-errno;$<$<BOOL:${is_optimised}>:-O3>")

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
    # Reading this header takes longer than compiling most kernels. A compiler cache would miss with it precompiled.
    if(NOT CMAKE_C_COMPILER_LAUNCHER)
        target_precompile_headers(diabolo_avx2 PRIVATE <immintrin.h>)
        target_precompile_headers(diabolo_avx512 PRIVATE <immintrin.h>)
    endif()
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

# The GPU back ends load libEGL and wgpu-native at run time.
if(DIABOLO_GPU)
    file(GLOB gl_sources CONFIGURE_DEPENDS src/gl/*.c src/gl/lower/*.c)
    list(FILTER gl_sources EXCLUDE REGEX "context_webgl")
    add_library(diabolo_gl OBJECT ${gl_sources})
    target_include_directories(diabolo_gl PRIVATE include src)
    target_link_libraries(diabolo_gl PRIVATE Threads::Threads)
    target_compile_options(diabolo_gl PRIVATE $<$<BOOL:${is_optimised}>:-Os>)
    set(gpu_objects $<TARGET_OBJECTS:diabolo_gl>)
endif()
include(cmake/webgpu.cmake)

include(cmake/onnx_schema.cmake)
set(rooms backends onnx runtime runtime/roles tiling volume image vision sound)
set(dependencies $<BUILD_INTERFACE:PkgConfig::protobuf_c> $<INSTALL_INTERFACE:protobuf-c> Threads::Threads m ${CMAKE_DL_LIBS})
if(DIABOLO_TRAINING)
    if(NOT TARGET PkgConfig::jansson)
        pkg_check_modules(jansson REQUIRED IMPORTED_TARGET jansson)
    endif()
    list(APPEND rooms record train train/loss nn data quantise)
    list(APPEND dependencies $<BUILD_INTERFACE:PkgConfig::jansson> $<INSTALL_INTERFACE:jansson>)
endif()

list(TRANSFORM rooms REPLACE "(.+)" "src/\\1/*.c" OUTPUT_VARIABLE patterns)
file(GLOB model_sources CONFIGURE_DEPENDS ${patterns})
add_library(diabolo_models OBJECT ${model_sources})
# Pixels are converted in plain loops over rows, which gcc's -O2 leaves scalar.
set_source_files_properties(src/image/sampler.c src/image/from_tensor.c src/image/to_tensor.c cli/formats/video/planes.c PROPERTIES
                            COMPILE_OPTIONS "$<$<BOOL:${is_optimised}>:-O3;-fno-trapping-math>")
target_include_directories(diabolo_models PRIVATE include src)
target_link_libraries(diabolo_models PRIVATE diabolo_onnx_schema ${dependencies})
if(is_optimised)
    include(cmake/size.cmake)
endif()

set(library_objects ${kernel_objects} ${gpu_objects} $<TARGET_OBJECTS:diabolo_models> $<TARGET_OBJECTS:diabolo_onnx_schema>)
add_library(diabolo SHARED ${library_objects})
add_library(diabolo_static STATIC ${library_objects})
set_target_properties(diabolo PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
set_target_properties(diabolo_static PROPERTIES OUTPUT_NAME diabolo)
foreach(library diabolo diabolo_static)
    target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
    target_link_libraries(${library} PRIVATE ${dependencies})
    add_library(diabolo::${library} ALIAS ${library})
endforeach()
