import protobuf from 'protobufjs';

/** Reads and writes ONNX files, by the system's schema. */
export const ModelProto = protobuf.loadSync('/usr/include/onnx/onnx.proto').lookupType('onnx.ModelProto');
