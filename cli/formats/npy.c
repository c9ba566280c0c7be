/* NumPy's format: a signature, a version, the header's length, a Python dict as the header, and the elements. */
#include "formats/npy.h"

#include "common/message.h"
#include "common/tensors.h"
#include "formats/format.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define SIGNATURE "\x93NUMPY"
#define NATIVE_ORDER (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? '<' : '>')
#define FOREIGN_ORDER (NATIVE_ORDER == '<' ? '>' : '<')

enum { VERSION_AT = 6, LENGTH_AT = 8, DATA_ALIGNMENT = 64, LONGEST_HEADER = 1 << 17 };

static const char *const type_codes[] = {
    [DIA_F16] = "f2", [DIA_F32] = "f4", [DIA_F64] = "f8", [DIA_I8] = "i1",  [DIA_I16] = "i2", [DIA_I32] = "i4",
    [DIA_I64] = "i8", [DIA_U8] = "u1",  [DIA_U16] = "u2", [DIA_U32] = "u4", [DIA_U64] = "u8", [DIA_BOOL] = "b1"};

typedef struct array_header {
    dia_tensor array;
    bool is_swapped, is_fortran;
} array_header;

static bool recognizes(bytes content) {
    return has_signature(content, 0, SIGNATURE);
}

static const char *skip_spaces(const char *text) {
    return text + strspn(text, " ");
}

/* Where the value of a key starts, or "". */
static const char *value_of(const char *header, const char *key) {
    const char *found = strstr(header, key);
    found = found ? strchr(found, ':') : NULL;
    return found ? skip_spaces(found + 1) : "";
}

static bool parse_type(const char *text, array_header *header, dia_error *error) {
    char order, code[8];
    if (sscanf(text, "%*1['\"]%c%7[^'\"]", &order, code) == 2)
        for (size_t dtype = 0; dtype < COUNT_OF(type_codes); dtype++)
            if (type_codes[dtype] && strcmp(code, type_codes[dtype]) == 0) {
                header->array.dtype = (dia_dtype)dtype;
                header->is_swapped = order == FOREIGN_ORDER;
                return true;
            }
    return fail(error, "the array's type is %.*s, not a boolean, integer or 16- to 64-bit float: save it as float32",
                (int)strcspn(text, ",\n"), text);
}

static bool parse_shape(const char *text, dia_tensor *array) {
    if (*text != '(')
        return false;
    for (text = skip_spaces(text + 1); isdigit((unsigned char)*text) && array->rank < DIA_MAX_RANK;) {
        char *end;
        array->shape[array->rank++] = strtoll(text, &end, 10);
        text = end + strspn(end, "L, ");
    }
    return *text == ')';
}

static bool parse_header(const char *text, array_header *header, dia_error *error) {
    const char *type = value_of(text, "descr"), *order = value_of(text, "fortran_order");
    if (!*type || (*order != 'T' && *order != 'F') || !parse_shape(value_of(text, "shape"), &header->array))
        return fail(error, "a .npy file with a damaged header, or more than %d axes", DIA_MAX_RANK);
    header->is_fortran = *order == 'T';
    return parse_type(type, header, error);
}

/* Leaves the elements in `content`. */
static bool read_header(bytes *content, array_header *header, dia_error *error) {
    size_t start = LENGTH_AT + (content->size > VERSION_AT && content->data[VERSION_AT] == 1 ? 2 : 4), length = 0;
    for (size_t i = start; content->size >= start && i > LENGTH_AT; i--)
        length = length << 8 | content->data[i - 1];
    if (content->size < start || content->size - start < length)
        return fail(error, "a .npy file that is cut off in its header");
    char *text = checked(strndup((const char *)content->data + start, length));
    bool ok = parse_header(text, header, error);
    free(text);
    *content = (bytes){content->data + start + length, content->size - start - length};
    return ok;
}

static void copy_elements(const dia_tensor *to, const unsigned char *from, bool is_swapped) {
    unsigned char *data = to->data;
    size_t size = dia_tensor_bytes(to), reversal = is_swapped ? dia_dtype_size(to->dtype) - 1 : 0;
    memcpy(data, from, size);
    for (size_t i = 0; reversal && i < size; i++)
        data[i] = from[i ^ reversal];
    for (size_t i = 0; to->dtype == DIA_BOOL && i < size; i++)
        data[i] = data[i] != 0;
}

/* Makes the header's array dense, and checks that `size` bytes hold it. */
static bool check_array(array_header *header, size_t size, dia_error *error) {
    dia_tensor *array = &header->array;
    *array = dia_tensor_dense(array->dtype, array->rank, array->shape, NULL);
    return dia_tensor_check(array, error) == DIA_OK &&
           (size >= dia_tensor_bytes(array) ||
            fail(error, "a cut-off .npy file: its array takes %zu bytes, and %zu are there", dia_tensor_bytes(array),
                 size));
}

static bool read_npy(bytes content, media *item, dia_error *error) {
    array_header header = {0};
    if (!read_header(&content, &header, error) || !check_array(&header, content.size, error))
        return false;
    dia_tensor array = header.array;
    if (has_signature(content, dia_tensor_bytes(&array), SIGNATURE))
        return fail(error, "a .npy file of several arrays: save each in its own file");
    if (!allocate_media(item, array.dtype, array.rank, array.shape, error))
        return false;
    copy_elements(&item->view, content.data, header.is_swapped);
    for (int axis = 0; header.is_fortran && dia_tensor_count(&array) && axis < array.rank; axis++)
        item->view.strides[axis] = axis ? item->view.strides[axis - 1] * array.shape[axis - 1] : 1;
    return true;
}

bool open_npy(const char *path, npy_file *file, dia_error *error) {
    *file = (npy_file){fopen(path, "rb")};
    struct stat status;
    if (!file->stream || fstat(fileno(file->stream), &status) != 0)
        return fail(error, "%s", strerror(errno));
    unsigned char *head = checked(malloc(LONGEST_HEADER));
    bytes content = {head, S_ISREG(status.st_mode) ? fread(head, 1, LONGEST_HEADER, file->stream) : 0};
    array_header header = {0};
    bool ok = (recognizes(content) || fail(error, "expected a folder or a .npy file")) &&
              read_header(&content, &header, error);
    file->start = (size_t)(content.data - head);
    free(head);
    if (!ok || !check_array(&header, (size_t)status.st_size - file->start, error))
        return false;
    file->whole = header.array;
    file->is_swapped = header.is_swapped;
    if (file->whole.rank == 0 || dia_tensor_count(&file->whole) == 0)
        return fail(error, "the array holds no examples");
    return !header.is_fortran || read_media(path, &file->loaded, error);
}

bool read_npy_row(const npy_file *file, int64_t index, media *item, dia_error *error) {
    const dia_tensor *whole = &file->whole, *loaded = &file->loaded.view;
    *item = (media){MEDIA_TENSOR, dia_tensor_dense(whole->dtype, whole->rank - 1, whole->shape + 1, NULL)};
    if (loaded->data) {
        item->view.data = (char *)loaded->data + (size_t)index * dia_dtype_size(whole->dtype);
        memcpy(item->view.strides, loaded->strides + 1, (size_t)item->view.rank * sizeof *loaded->strides);
        return true;
    }
    size_t size = dia_tensor_bytes(&item->view);
    unsigned char *row = checked(malloc(size));
    ssize_t found = pread(fileno(file->stream), row, size, (off_t)(file->start + (size_t)index * size));
    bool ok = ((size_t)found == size || fail(error, "%s", found < 0 ? strerror(errno) : "the file has been cut off")) &&
              allocate_media(item, whole->dtype, whole->rank - 1, whole->shape + 1, error);
    if (ok)
        copy_elements(&item->view, row, file->is_swapped);
    free(row);
    return ok;
}

void close_npy(npy_file *file) {
    if (file->stream)
        fclose(file->stream);
    media_free(&file->loaded);
}

static void write_array(FILE *stream, const dia_tensor *array) {
    char header[DIA_MAX_RANK * 24 + 64];
    int length = snprintf(header, sizeof header, "{'descr': '%c%s', 'fortran_order': False, 'shape': (", NATIVE_ORDER,
                          type_codes[array->dtype]);
    for (int axis = 0; axis < array->rank; axis++)
        length += snprintf(header + length, sizeof header - (size_t)length, "%" PRId64 ", ", array->shape[axis]);
    length += snprintf(header + length, sizeof header - (size_t)length, ")}");
    int start = LENGTH_AT + 2, padded = (start + length + DATA_ALIGNMENT) / DATA_ALIGNMENT * DATA_ALIGNMENT - start;
    fprintf(stream, SIGNATURE "%c%c%c%c%-*s\n", 1, 0, padded & 255, padded >> 8, padded - 1, header);
    if (dia_tensor_count(array))
        fwrite(array->data, 1, dia_tensor_bytes(array), stream);
}

static bool write_npy(FILE *stream, const media *item, dia_error *error) {
    media stored = {.view = item->view};
    /* NumPy has no bfloat16, and float32 holds it exactly. */
    if (item->view.dtype == DIA_BF16 && !replace_storage(&stored, converted(&item->view, DIA_F32, error)))
        return false;
    write_array(stream, &stored.view);
    media_free(&stored);
    return true;
}

const file_format npy_format = {".npy",           {"npy"},           MEDIA_TENSOR, .recognizes = recognizes,
                                .read = read_npy, .write = write_npy};
REGISTER_FORMAT(npy_format)
