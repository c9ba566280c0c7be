# Where a sanitizer's build saves minutes without losing a finding.

# Stack and pointer checks keep a register tile in memory, which makes whole models three times slower. So the x86
# products keep only the checks of their operands. The same sources have every check for the other instruction sets.
if(DIABOLO_SANITIZE MATCHES address)
    set(is_x86 "$<IN_LIST:$<TARGET_PROPERTY:NAME>,diabolo_avx2;diabolo_avx512>")
    set_source_files_properties(src/cpu/kernels/product.c src/cpu/kernels/point_product.c PROPERTIES SKIP_PRECOMPILE_HEADERS ON
        COMPILE_OPTIONS "$<${is_x86}:-O3;-fno-sanitize=undefined;-fno-sanitize-address-use-after-scope>")
endif()

# A kernel's branches tell a fuzzer little, and tracing them is slow.
if(DIABOLO_SANITIZE MATCHES fuzzer)
    foreach(name ${instruction_sets})
        target_compile_options(diabolo_${name} PRIVATE -fno-sanitize=fuzzer-no-link)
    endforeach()
    list(APPEND never_run gl)
endif()

if(lacks_avx512)
    list(APPEND never_run avx512 avx512_vnni)
endif()
foreach(name ${never_run})
    target_compile_options(diabolo_${name} PRIVATE -O0 -fno-sanitize=all)
endforeach()
