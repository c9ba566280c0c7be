# The command and the examples link the shared library, and see only its public headers.
if(NOT TARGET PkgConfig::cli_libraries)
    pkg_check_modules(cli_libraries REQUIRED IMPORTED_TARGET popt jansson libpng libjpeg libtiff-4>=4.5
                      libwebp libwebpdemux libwebpmux lcms2 libexif freetype2 fontconfig sndfile soxr zlib)
    # libnifti has no file for pkg-config.
    find_path(NIFTI_INCLUDE_DIR nifti2_io.h PATH_SUFFIXES nifti REQUIRED)
    find_library(NIFTI_LIBRARY nifti2 REQUIRED)
    set_property(TARGET PkgConfig::cli_libraries APPEND PROPERTY INTERFACE_INCLUDE_DIRECTORIES ${NIFTI_INCLUDE_DIR})
    set_property(TARGET PkgConfig::cli_libraries APPEND PROPERTY INTERFACE_LINK_LIBRARIES ${NIFTI_LIBRARY} Threads::Threads)
endif()

file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS cli/*.c)
list(FILTER cli_sources EXCLUDE REGEX "/cli/(main\\.c|mpi/[^/]*|os/.*)$")
file(GLOB system_sources CONFIGURE_DEPENDS cli/os/${system}/*.c)
add_library(diabolo_commands OBJECT ${cli_sources} ${system_sources})
target_include_directories(diabolo_commands PUBLIC cli)
target_link_libraries(diabolo_commands PUBLIC diabolo PkgConfig::cli_libraries m)
add_executable(diabolo_command cli/main.c)
set_target_properties(diabolo_command PROPERTIES OUTPUT_NAME diabolo BUILD_RPATH_USE_ORIGIN ON)
target_link_libraries(diabolo_command PRIVATE diabolo_commands)

if(DIABOLO_PORT)
    return()
endif()

pkg_check_modules(example_libraries REQUIRED IMPORTED_TARGET libpng zlib)
file(GLOB example_sources CONFIGURE_DEPENDS examples/*.c)
foreach(source ${example_sources})
    get_filename_component(example ${source} NAME_WE)
    add_executable(${example} ${source})
    set_target_properties(${example} PROPERTIES RUNTIME_OUTPUT_DIRECTORY examples BUILD_RPATH_USE_ORIGIN ON)
    target_link_libraries(${example} PRIVATE diabolo PkgConfig::example_libraries m)
endforeach()
