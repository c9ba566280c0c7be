# The kernel tests as a static program, which Bochs runs on processors that this machine may not be.
# `make test-x86` builds the target `bochs_tests`, and runs `ctest -C bochs`.
set(rig ${PROJECT_SOURCE_DIR}/tests/bochs)
add_custom_command(OUTPUT monitor.rom DEPENDS ${rig}/boot.S ${rig}/monitor.c ${rig}/rom.ld
                   COMMAND ${CMAKE_C_COMPILER} -O2 -Wall -Wextra -ffreestanding -fno-pic -fno-stack-protector -mgeneral-regs-only
                           -nostdlib -static -Wl,--build-id=none -T ${rig}/rom.ld ${rig}/boot.S ${rig}/monitor.c -o monitor.rom)

# No processor of Bochs 2.7 has AVX-VNNI. This is the same code, with AVX-512's encoding of its two instructions.
diabolo_extension(avx_vnni_as_evex avx2 -mavxvnni)
target_compile_definitions(diabolo_avx_vnni_as_evex PRIVATE VNNI_ENCODING="")
set_target_properties(diabolo_avx_vnni_as_evex PROPERTIES EXCLUDE_FROM_ALL ON)

add_executable(static_kernels EXCLUDE_FROM_ALL $<TARGET_OBJECTS:test_kernels> ${kernel_objects} $<TARGET_OBJECTS:diabolo_gl>)
target_link_libraries(static_kernels PRIVATE diabolo_avx_vnni_as_evex Threads::Threads m)
# It never loads EGL.
target_link_options(static_kernels PRIVATE -static LINKER:--wrap=dia_gl_context_is_lost LINKER:--wrap=dlopen LINKER:--defsym=__wrap_dlopen=abort)
add_custom_target(bochs_tests DEPENDS static_kernels monitor.rom)

function(test_on_x86 name processor best)
    add_test(NAME bochs_${name} CONFIGURATIONS bochs
             COMMAND ${rig}/run monitor.rom ${processor} $<TARGET_FILE:static_kernels> --best ${best} ${ARGN})
endfunction()
test_on_x86(floats corei7_skylake_x avx512 --isa avx512 --kernel-cases 8)
test_on_x86(avx512 corei7_skylake_x avx512 --isa avx512 ${narrow_checks})
test_on_x86(avx512_vnni tigerlake avx512_vnni --isa avx512_vnni ${narrow_checks})
test_on_x86(avx_vnni tigerlake avx512_vnni --isa avx_vnni_as_evex ${narrow_checks})
