# The command and the examples link the shared library, and see only its public headers.
pkg_check_modules(cli_libraries REQUIRED IMPORTED_TARGET popt jansson libpng libturbojpeg libexif sndfile zlib)

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.c cli/formats/*.c cli/train/*.c)
add_executable(diabolo_command ${cli_sources})
set_target_properties(diabolo_command PROPERTIES OUTPUT_NAME diabolo BUILD_RPATH_USE_ORIGIN ON)
target_include_directories(diabolo_command PRIVATE cli)
target_link_libraries(diabolo_command PRIVATE diabolo PkgConfig::cli_libraries m)

pkg_check_modules(example_libraries REQUIRED IMPORTED_TARGET libpng zlib)
file(GLOB example_sources CONFIGURE_DEPENDS examples/*.c)
foreach(source ${example_sources})
    get_filename_component(example ${source} NAME_WE)
    add_executable(${example} ${source})
    set_target_properties(${example} PROPERTIES RUNTIME_OUTPUT_DIRECTORY examples BUILD_RPATH_USE_ORIGIN ON)
    target_link_libraries(${example} PRIVATE diabolo PkgConfig::example_libraries m)
endforeach()
