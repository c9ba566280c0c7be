# The library is linked in full. The command's libraries cannot be had for macOS here, so it is compiled against the
# headers of the Linux ones, and linked to a stand-in that has their symbols. Any other symbol must be macOS's own.
include(../dependencies.cmake)

file(STRINGS ${PROJECT_SOURCE_DIR}/scripts/packages/build.apt packages REGEX "^(lib.*|zlib1g)-dev$")
list(FILTER packages EXCLUDE REGEX "^lib(c6|protobuf-c|onnx|jansson|egl|gles)-dev$")
execute_process(COMMAND dpkg-query --listfiles ${packages} libjpeg62-turbo-dev libniftiio-dev libznz-dev
                OUTPUT_VARIABLE files COMMAND_ERROR_IS_FATAL ANY)

string(REGEX MATCHALL "/usr/include/[^\n]*\\.h\n" their_headers "${files}")
foreach(header ${their_headers})
    string(STRIP ${header} header)
    string(REGEX REPLACE "^/usr/include/(freetype2/|nifti/|[^/]*-linux-gnu/)?" "" name ${header})
    configure_file(${header} ${headers}/${name} COPYONLY)
endforeach()

string(REGEX MATCHALL "/usr/lib/[^\n]*\\.so\n" their_libraries "${files}")
list(TRANSFORM their_libraries STRIP)
execute_process(COMMAND nm --dynamic --defined-only ${their_libraries} OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " [TDRB] [A-Za-z][A-Za-z0-9_]*" symbols "${symbols}")
list(TRANSFORM symbols REPLACE "^ . (.*)" "char \\1 = 1;")
list(REMOVE_DUPLICATES symbols)
list(JOIN symbols ";\n" symbols)
file(CONFIGURE OUTPUT stand_in.c CONTENT "@symbols@;\n")

add_library(cli_libraries SHARED ${CMAKE_CURRENT_BINARY_DIR}/stand_in.c)
target_link_libraries(cli_libraries INTERFACE jansson)
add_library(PkgConfig::cli_libraries ALIAS cli_libraries)
