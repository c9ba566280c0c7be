# Cross-compiles the kernel tests for 64-bit Arm, and has ctest run them under qemu:
#   cmake -S . -B build/aarch64 --toolchain cmake/aarch64.cmake -DDIABOLO_KERNELS_ONLY=ON
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_EXE_LINKER_FLAGS_INIT -static)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64)
# Emulation is slow, and what is not particular to NEON is checked in full natively.
set(kernel_test_options --isa neon --one-in 5)
