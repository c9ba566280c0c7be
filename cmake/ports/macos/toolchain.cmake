# Compiles and links for macOS on Apple's processors, with zig's compiler on the PATH. `make test-macos` drives it.
set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_PROCESSOR arm64)
set(CMAKE_C_COMPILER ${CMAKE_CURRENT_LIST_DIR}/cc)
set(CMAKE_INSTALL_NAME_TOOL true CACHE FILEPATH "") # Nothing is installed.
set(CMAKE_AR llvm-ar CACHE STRING "")
set(CMAKE_RANLIB llvm-ranlib CACHE STRING "")
set(CMAKE_C_FLAGS_INIT "-O0 -g0 -fno-sanitize=undefined -DDIA_COMPACT_KERNELS")
set(DIABOLO_PORT macos)
