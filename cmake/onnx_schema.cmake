# Generates the C reader and writer for ONNX files from the system's copy of the schema.
pkg_check_modules(protobuf_c REQUIRED IMPORTED_TARGET libprotobuf-c)
find_program(DIABOLO_PROTOC protoc-c REQUIRED)
find_path(DIABOLO_ONNX_SCHEMA_DIR onnx.proto PATH_SUFFIXES onnx REQUIRED)

set(schema_dir ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${schema_dir})
add_custom_command(
    OUTPUT ${schema_dir}/onnx.pb-c.c ${schema_dir}/onnx.pb-c.h
    COMMAND ${DIABOLO_PROTOC} --c_out=${schema_dir} -I${DIABOLO_ONNX_SCHEMA_DIR} onnx.proto
    DEPENDS ${DIABOLO_ONNX_SCHEMA_DIR}/onnx.proto)
add_library(diabolo_onnx_schema OBJECT ${schema_dir}/onnx.pb-c.c)
target_include_directories(diabolo_onnx_schema SYSTEM PUBLIC ${schema_dir})
target_link_libraries(diabolo_onnx_schema PUBLIC PkgConfig::protobuf_c)
