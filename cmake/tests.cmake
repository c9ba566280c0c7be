enable_testing()

# One program checks every tuned kernel. It needs only libc, so it also runs under an emulator.
file(GLOB kernel_test_sources CONFIGURE_DEPENDS tests/kernels/*.c)
add_executable(test_kernels ${kernel_test_sources} ${kernel_objects})
target_include_directories(test_kernels PRIVATE include src)
target_link_libraries(test_kernels PRIVATE Threads::Threads m)
if(DIABOLO_PORT)
    target_compile_options(test_kernels PRIVATE -Og)
endif()
foreach(half 1 2)
    add_test(NAME kernels_${half} COMMAND test_kernels --half ${half} ${kernel_test_options})
endforeach()
set(poisoned_options --isa portable)
if(kernel_test_options)
    set(poisoned_options ${kernel_test_options})
endif()
add_test(NAME kernels_poisoned COMMAND test_kernels --poison --one-in 7 ${poisoned_options})

if(avx512 IN_LIST instruction_sets AND NOT CMAKE_CROSSCOMPILING)
    include(CheckCSourceRuns)
    check_c_source_runs("int main(void) { return __builtin_cpu_supports(\"avx512bw\") != 0; }" lacks_avx512)
endif()
option(DIABOLO_SIXTEEN_LANES "Also test AVX-512's tile shapes, compiled for AVX2" ${lacks_avx512})
if(DIABOLO_SIXTEEN_LANES)
    add_library(diabolo_sixteen_lanes OBJECT ${vector_sources})
    target_include_directories(diabolo_sixteen_lanes PRIVATE include src tests/kernels)
    target_compile_definitions(diabolo_sixteen_lanes PRIVATE DIA_ISA=sixteen_lanes DIA_ISA_HEADER="sixteen_lanes.h"
                               DIA_COMPACT_KERNELS)
    target_compile_options(diabolo_sixteen_lanes PRIVATE -O1 -mavx2 -ffp-contract=off -Wno-psabi)
    target_link_libraries(test_kernels PRIVATE diabolo_sixteen_lanes)
endif()

# The checks of all that an extension changes have this in their names.
set(narrow_checks narrow_)

if(CMAKE_CROSSCOMPILING_EMULATOR MATCHES qemu-aarch64)
    function(test_on_arm processor best)
        add_test(NAME kernels_${best} COMMAND ${CMAKE_CROSSCOMPILING_EMULATOR} -cpu ${processor} $<TARGET_FILE:test_kernels>
                 --best ${best} --isa ${best} ${narrow_checks})
    endfunction()
    test_on_arm(cortex-a72 neon)
    test_on_arm(cortex-a76 neon_dot)
    test_on_arm(max neon_i8mm)
endif()

if(DIABOLO_KERNELS_ONLY OR DIABOLO_PORT)
    return()
endif()

# The same table on GL. The wrapper lets a test lose the context.
file(GLOB gl_test_sources CONFIGURE_DEPENDS tests/kernels/gl/*.c)
target_sources(test_kernels PRIVATE ${gl_test_sources} $<TARGET_OBJECTS:diabolo_gl>)
target_include_directories(test_kernels PRIVATE tests/kernels)
target_compile_definitions(test_kernels PRIVATE HAS_GL)
target_link_libraries(test_kernels PRIVATE ${CMAKE_DL_LIBS})
target_link_options(test_kernels PRIVATE LINKER:--wrap=dia_gl_context_is_lost)
# llvmpipe spends the time compiling, which these settings more than halve. `ctest -C whole` leaves out no graph.
foreach(half 1 2)
    add_test(NAME kernels_gl_${half} COMMAND test_kernels --gl --half ${half} --one-in 5)
    add_test(NAME kernels_gl_whole_${half} CONFIGURATIONS whole COMMAND test_kernels --gl --half ${half})
    set_tests_properties(kernels_gl_${half} kernels_gl_whole_${half} PROPERTIES
                         ENVIRONMENT "GALLIVM_PERF=nopt;LP_NATIVE_VECTOR_WIDTH=128")
endforeach()

if(DIABOLO_WEBGPU_DIR)
    file(GLOB gpu_test_sources CONFIGURE_DEPENDS tests/kernels/gpu/*.c)
    target_sources(test_kernels PRIVATE ${gpu_test_sources})
    target_compile_definitions(test_kernels PRIVATE HAS_GPU)
endif()
# Likewise on WebGPU. In a build that lacks it these fail.
foreach(half 1 2)
    add_test(NAME kernels_gpu_${half} COMMAND test_kernels --gpu --half ${half} --one-in 5)
    add_test(NAME kernels_gpu_whole_${half} CONFIGURATIONS whole COMMAND test_kernels --gpu --half ${half})
    set_tests_properties(kernels_gpu_${half} kernels_gpu_whole_${half} PROPERTIES ENVIRONMENT
        "GALLIVM_PERF=nopt;LP_NATIVE_VECTOR_WIDTH=128;LSAN_OPTIONS=suppressions=${PROJECT_SOURCE_DIR}/tests/kernels/gpu/leaks.txt")
endforeach()

if(avx512 IN_LIST instruction_sets AND NOT DIABOLO_SANITIZE)
    include(cmake/bochs.cmake)
endif()
include(cmake/fuzz.cmake)
if(DIABOLO_SANITIZE)
    include(cmake/sanitizers.cmake)
endif()

pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)
file(GLOB test_programs CONFIGURE_DEPENDS tests/c/test_*.c)
# The other files there are what those programs share.
file(GLOB test_helpers CONFIGURE_DEPENDS tests/c/*.c)
list(FILTER test_helpers EXCLUDE REGEX "/test_[^/]*$")
add_custom_target(library_tests)
foreach(source ${test_programs})
    cmake_path(GET source STEM name)
    add_executable(${name} ${source} ${test_helpers})
    target_include_directories(${name} PRIVATE src)
    target_include_directories(${name} SYSTEM PRIVATE ${schema_dir})
    target_compile_definitions(${name} PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")
    target_link_libraries(${name} PRIVATE diabolo_static PkgConfig::protobuf_c PkgConfig::jansson PkgConfig::cmocka Threads::Threads m)
    add_dependencies(library_tests ${name})
    string(REGEX REPLACE "^test_" "" test_name ${name})
    add_test(NAME ${test_name} COMMAND ${name})
endforeach()

# Never built here: this gives the browser's C a compile command, for clang-tidy.
add_library(diabolo_bridge OBJECT EXCLUDE_FROM_ALL js/native/bridge.c)
target_include_directories(diabolo_bridge PRIVATE include)
# glibc deprecates mallinfo(), and Emscripten has no other.
target_compile_options(diabolo_bridge PRIVATE -Wno-deprecated-declarations)
