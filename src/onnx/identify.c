#include "onnx/files.h"

#include "base/integers.h"

#include <string.h>

static const char PICTURE_OR_SOUND[] = "a picture or a sound; the model is expected here";
static const char WEIGHTS_ONLY[] = "a safetensors file, which holds weights but no network; export the network to ONNX";

/* The first match counts. Offset 0 is the first byte that is not white space. */
static const struct {
    size_t offset;
    const char *magic, *identity;
} SIGNATURES[] = {
    {0, "version https://git-lfs", "a Git LFS pointer; fetch the real file with `git lfs pull`"},
    {0, "/annex/objects/", "a git-annex pointer; fetch the real file with `git annex get`"},
    {4, "TFL3", "a TensorFlow Lite model; convert it with tf2onnx"},
    {4, "ORTM", "in ONNX Runtime's own .ort format; use the .onnx file that it was made from"},
    {8, "{\"", WEIGHTS_ONLY},
    {0, "PK\3\4", "a PyTorch checkpoint or other zip archive; export the network with torch.onnx.export, or unpack it"},
    {0, "\x80\2", "a PyTorch checkpoint or other pickle; export the network with torch.onnx.export"},
    {0, "\x1F\x8B", "a gzip archive; unpack it first"},
    {0, "\x89HDF", "a Keras or other HDF5 file; convert it with tf2onnx"},
    {0, "\x89PNG", PICTURE_OR_SOUND},
    {0, "\xFF\xD8\xFF", PICTURE_OR_SOUND},
    {0, "RIFF", PICTURE_OR_SOUND},
    {0, "<", "an HTML or XML page; download the raw file, not the page that shows it"},
    {0, "{", "JSON text, such as a server's error message; download the model again"},
};

const char *dia_onnx_identify(const void *bytes, size_t size) {
    const char *text = bytes;
    size_t indent = 0;
    while (indent < size && text[indent] && strchr(" \t\r\n", text[indent]))
        indent++;
    for (int i = 0; i < DIA_COUNT_OF(SIGNATURES); i++) {
        size_t offset = SIGNATURES[i].offset ? SIGNATURES[i].offset : indent, length = strlen(SIGNATURES[i].magic);
        if (offset + length <= size && !memcmp(text + offset, SIGNATURES[i].magic, length))
            return SIGNATURES[i].identity;
    }
    return NULL;
}
