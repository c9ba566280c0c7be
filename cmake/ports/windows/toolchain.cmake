# Cross-compiles for Windows 10 and later on x86-64, and has ctest run programs under Wine. `make windows` drives it.
set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR AMD64)
set(CMAKE_C_COMPILER x86_64-w64-mingw32-gcc-posix)
set(CMAKE_CROSSCOMPILING_EMULATOR wine)
set(DIABOLO_PORT windows)

# The Universal C Runtime is part of Windows, and is the one that MSVC's programs use, so descriptors and errno pass
# between them and the DLL. MinGW's own printf() and strtod() round and spell as Linux's do.
# Windows aligns the stack to 16 bytes, which gcc may forget when it stores a wider vector there.
set(CMAKE_C_FLAGS_INIT "-D_UCRT -D__USE_MINGW_ANSI_STDIO=1 -D_FILE_OFFSET_BITS=64 -D_WIN32_WINNT=0x0A00 -DWIN32_LEAN_AND_MEAN \
-pipe -Wa,-muse-unaligned-vector-move")
set(CMAKE_EXE_LINKER_FLAGS_INIT "-specs=${CMAKE_CURRENT_LIST_DIR}/ucrt.specs -Wl,--no-insert-timestamp")
set(CMAKE_SHARED_LINKER_FLAGS_INIT ${CMAKE_EXE_LINKER_FLAGS_INIT})

# What is not particular to Windows is checked in full natively.
set(kernel_test_options --isa avx2 --one-in 20)
