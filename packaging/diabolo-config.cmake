# find_package(diabolo) gives diabolo::diabolo, and diabolo::diabolo_static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/diabolo-targets.cmake)
