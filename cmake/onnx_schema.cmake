# Generates the C reader and writer for ONNX files from the system's copy of the schema.
if(NOT TARGET PkgConfig::protobuf_c)
    pkg_check_modules(protobuf_c REQUIRED IMPORTED_TARGET libprotobuf-c)
endif()
find_program(DIABOLO_PROTOC protoc-c REQUIRED)
find_path(DIABOLO_ONNX_SCHEMA_DIR onnx.proto PATH_SUFFIXES onnx REQUIRED)

set(schema_dir ${PROJECT_BINARY_DIR}/generated)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${DIABOLO_ONNX_SCHEMA_DIR}/onnx.proto)
file(READ ${DIABOLO_ONNX_SCHEMA_DIR}/onnx.proto schema)

# An older schema lacks fields that change what a file means, or name its modules. Other new fields pass through unread.
function(diabolo_require_field message field)
    string(FIND "${schema}" "${field};" position)
    if(position EQUAL -1)
        string(REPLACE "message ${message} {" "message ${message} {\n  ${field};" schema "${schema}")
        set(schema "${schema}" PARENT_SCOPE)
    endif()
endfunction()
diabolo_require_field(NodeProto "optional string overload = 8")
diabolo_require_field(NodeProto "repeated StringStringEntryProto metadata_props = 9")
diabolo_require_field(FunctionProto "repeated AttributeProto attribute_proto = 11")
diabolo_require_field(FunctionProto "optional string overload = 13")
file(CONFIGURE OUTPUT ${schema_dir}/onnx.proto CONTENT "@schema@" @ONLY)

add_custom_command(
    OUTPUT ${schema_dir}/onnx.pb-c.c ${schema_dir}/onnx.pb-c.h
    COMMAND ${DIABOLO_PROTOC} --c_out=${schema_dir} -I${schema_dir} onnx.proto
    DEPENDS ${schema_dir}/onnx.proto)
add_library(diabolo_onnx_schema OBJECT ${schema_dir}/onnx.pb-c.c)
target_include_directories(diabolo_onnx_schema SYSTEM PUBLIC ${schema_dir})
target_link_libraries(diabolo_onnx_schema PUBLIC PkgConfig::protobuf_c)
