# What both ports build the library with. `make` unpacks Debian's sources in TOOLS/sources. The libraries are compiled
# here and not by their own build systems, which take longer to examine a compiler than it takes to compile them.
set(sources ${DIABOLO_TOOLS}/sources)
set(headers ${CMAKE_CURRENT_BINARY_DIR}/include)
set_directory_properties(PROPERTIES COMPILE_OPTIONS -w COMPILE_DEFINITIONS "")
set(CMAKE_C_VISIBILITY_PRESET default)

# dependency(NAME STATIC|SHARED IN folder SOURCES globs [EXCEPT regex] [INCLUDE folders] [CONFIG "NAME value"...])
# CONFIG is the content of its config.h, in which a name alone stands for 1.
function(dependency name kind)
    cmake_parse_arguments(PARSE_ARGV 2 the "" "IN;EXCEPT" "SOURCES;INCLUDE;CONFIG")
    list(TRANSFORM the_SOURCES PREPEND ${sources}/${the_IN}/)
    list(TRANSFORM the_INCLUDE PREPEND ${sources}/${the_IN}/)
    file(GLOB files ${the_SOURCES})
    if(the_EXCEPT)
        list(FILTER files EXCLUDE REGEX "/(${the_EXCEPT})\\.c$")
    endif()
    list(TRANSFORM the_CONFIG REPLACE "^([A-Z0-9_]+)$" "\\1 1")
    list(TRANSFORM the_CONFIG PREPEND "\n#define ")
    list(JOIN the_CONFIG "" config)
    file(CONFIGURE OUTPUT ${name}/config.h CONTENT "@config@\n" @ONLY)
    add_library(${name} ${kind} ${files})
    target_compile_definitions(${name} PRIVATE HAVE_CONFIG_H)
    target_include_directories(${name} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${name} ${the_INCLUDE})
    target_include_directories(${name} SYSTEM PUBLIC ${headers})
endfunction()

# Puts headers, or folders of them, where all can see them.
function(publish folder)
    file(COPY ${ARGN} DESTINATION ${headers}/${folder} FOLLOW_SYMLINK_CHAIN FILES_MATCHING PATTERN *.h)
endfunction()

dependency(protobuf-c STATIC IN protobuf-c SOURCES protobuf-c/protobuf-c.c)
publish(protobuf-c ${sources}/protobuf-c/protobuf-c/protobuf-c.h)
add_library(PkgConfig::protobuf_c ALIAS protobuf-c)

dependency(jansson STATIC IN jansson SOURCES src/*.c
           CONFIG HAVE_STDINT_H HAVE_UNISTD_H HAVE_SYS_TYPES_H HAVE_SYS_TIME_H HAVE_ATOMIC_BUILTINS "INITIAL_HASHTABLE_ORDER 3")
file(CONFIGURE OUTPUT jansson/jansson_private_config.h CONTENT "#include \"config.h\"\n")
set(json_inline inline)
foreach(feature long_long localeconv atomic_builtins sync_builtins)
    set(json_have_${feature} 1)
endforeach()
configure_file(${sources}/jansson/src/jansson_config.h.in ${headers}/jansson_config.h)
publish(. ${sources}/jansson/src/jansson.h)
add_library(PkgConfig::jansson ALIAS jansson)

# These are the same on every system, and what they declare is loaded at run time.
publish(. /usr/include/EGL /usr/include/GLES3 /usr/include/KHR)
set(DIABOLO_WEBGPU_DIR ${DIABOLO_TOOLS}/webgpu-windows/wgpu/resources CACHE PATH "")
set(DIABOLO_ONNX_SCHEMA_DIR /usr/include/onnx CACHE PATH "")
target_include_directories(Threads::Threads SYSTEM INTERFACE ${headers})
