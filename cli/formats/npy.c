/* NumPy's format: a signature, a version, the header's length, a Python dict as the header, and the elements. */
#include "formats/npy.h"

#include "common/message.h"
#include "common/text.h"
#include "formats/format.h"
#include "os/os.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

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
    char *text = copy_text((const char *)content->data + start, length);
    bool ok = parse_header(text, header, error);
    free(text);
    *content = (bytes){content->data + start + length, content->size - start - length};
    return ok;
}

/* Reads the header, and checks that the file holds all of the array. */
static bool find_elements(int descriptor, uint64_t file_size, raw_array *elements, dia_error *error) {
    size_t head_size = file_size < LONGEST_HEADER ? (size_t)file_size : LONGEST_HEADER;
    unsigned char *head = checked(malloc(head_size + 1));
    bytes rest = {head, head_size};
    array_header header = {0};
    bool ok = read_at(descriptor, 0, head, head_size, error) &&
              (recognizes(rest) || fail(error, "expected a folder or a .npy file")) &&
              read_header(&rest, &header, error);
    free(head);
    *elements = (raw_array){descriptor, head_size - rest.size,
                            dia_tensor_dense(header.array.dtype, header.array.rank, header.array.shape, NULL),
                            header.is_swapped};
    if (!ok || dia_tensor_check(&elements->layout, error) != DIA_OK)
        return false;
    if (header.is_fortran)
        use_fortran_order(&elements->layout);
    size_t size = dia_tensor_bytes(&elements->layout);
    return file_size - elements->offset >= size ||
           fail(error, "a cut-off .npy file: its array takes %zu bytes, and %" PRIu64 " are there", size,
                file_size - elements->offset);
}

static dia_tensor dense_like(const dia_tensor *layout) {
    return dia_tensor_dense(layout->dtype, layout->rank, layout->shape, NULL);
}

static bool open_array(media *item, dia_error *error) {
    raw_array *elements = item->file->state = checked(malloc(sizeof *elements));
    if (!find_elements(fileno(item->file->stream), item->file->size, elements, error))
        return false;
    item->view = dense_like(&elements->layout);
    unsigned char next[sizeof SIGNATURE - 1];
    return !read_at(elements->descriptor, elements->offset + dia_tensor_bytes(&item->view), next, sizeof next, error) ||
           !recognizes((bytes){next, sizeof next}) ||
           fail(error, "a .npy file of several arrays: save each in its own file");
}

static bool read_elements(media *item, const int64_t *start, const dia_tensor *to, dia_error *error) {
    return read_raw_box(item->file->state, start, to, error);
}

bool open_npy(const char *path, npy_file *file, dia_error *error) {
    *file = (npy_file){open_to_read(path)};
    if (!file->stream)
        return fail(error, "%s", strerror(errno));
    file_facts facts = facts_of_descriptor(fileno(file->stream));
    if (!find_elements(fileno(file->stream), facts.kind == REGULAR_FILE ? facts.size : 0, &file->elements, error))
        return false;
    file->whole = dense_like(&file->elements.layout);
    if (file->whole.rank == 0 || dia_tensor_count(&file->whole) == 0)
        return fail(error, "the array holds no examples");
    return file->elements.layout.strides[0] == file->whole.strides[0] || read_media(path, &file->loaded, error);
}

bool read_npy_row(const npy_file *file, int64_t index, media *item, dia_error *error) {
    const dia_tensor *whole = &file->whole;
    *item = (media){MEDIA_TENSOR, dia_tensor_dense(whole->dtype, whole->rank - 1, whole->shape + 1, NULL)};
    if (file->loaded.storage) {
        item->view.data = (char *)file->loaded.view.data + (size_t)index * dia_tensor_bytes(&item->view);
        return true;
    }
    if (!allocate_media(item, whole->dtype, whole->rank - 1, whole->shape + 1, error))
        return false;
    dia_tensor row = *whole;
    row.data = item->view.data;
    row.shape[0] = 1;
    return read_raw_box(&file->elements, (int64_t[DIA_MAX_RANK]){index}, &row, error);
}

void close_npy(npy_file *file) {
    if (file->stream)
        fclose(file->stream);
    media_free(&file->loaded);
}

/* Its length does not depend on the first size, so that it can be written again once that is known. */
static bool write_header(raw_array *elements, dia_error *error) {
    enum { LONGEST_SIZE = 19 };
    const dia_tensor *array = &elements->layout;
    char text[DIA_MAX_RANK * 24 + 64];
    int length = snprintf(text, sizeof text, "{'descr': '%c%s', 'fortran_order': False, 'shape': (", NATIVE_ORDER,
                          type_codes[array->dtype]);
    for (int axis = 0; axis < array->rank; axis++)
        length += snprintf(text + length, sizeof text - (size_t)length, "%" PRId64 ", ", array->shape[axis]);
    length += snprintf(text + length, sizeof text - (size_t)length, ")}");
    int start = LENGTH_AT + 2;
    if (!elements->offset)
        elements->offset = (uint64_t)(start + length + LONGEST_SIZE + DATA_ALIGNMENT) / DATA_ALIGNMENT * DATA_ALIGNMENT;
    int padded = (int)elements->offset - start;
    char *header = format_text(SIGNATURE "%c%c%c%c%-*s\n", 1, 0, padded & 255, padded >> 8, padded - 1, text);
    bool ok = write_at(elements->descriptor, 0, header, elements->offset, error);
    free(header);
    return ok;
}

static bool create_array(media *item, dia_error *error) {
    raw_array *elements = item->file->state = checked(malloc(sizeof *elements));
    dia_tensor like = item->view;
    bool has_length = !like.rank || like.shape[0] != DIA_FREE;
    like.shape[0] = has_length ? like.shape[0] : 1;
    like.dtype =
        like.dtype == DIA_BF16 ? DIA_F32 : like.dtype; /* NumPy has no bfloat16, and float32 holds it exactly. */
    *elements = (raw_array){fileno(item->file->stream), 0, dense_like(&like)};
    return write_header(elements, error) &&
           (!has_length || resize_file(elements->descriptor, elements->offset + dia_tensor_bytes(&like)) ||
            fail(error, "%s", strerror(errno)));
}

static bool write_elements(media *item, const int64_t *start, const dia_tensor *from, dia_error *error) {
    return write_raw_box(item->file->state, start, from, error);
}

static bool state_length(media *item, dia_error *error) {
    raw_array *elements = item->file->state;
    if (!item->view.rank || item->view.shape[0] != DIA_FREE)
        return true;
    int64_t row = dia_tensor_count(&elements->layout);
    elements->layout.shape[0] = row ? item->file->written / row : 0;
    return write_header(elements, error);
}

static void close_array(media_file *file) {
    free(file->state);
}

const file_format npy_format = {".npy",
                                {"npy"},
                                MEDIA_TENSOR,
                                .recognizes = recognizes,
                                .open = open_array,
                                .read_box = read_elements,
                                .create = create_array,
                                .write_box = write_elements,
                                .finish_writing = state_length,
                                .close = close_array};
REGISTER_FORMAT(npy_format)
