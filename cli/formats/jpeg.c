#include "common/message.h"
#include "formats/notes/jpeg_notes.h"
#include "formats/notes/profile.h"
#include "formats/picture.h"

#include <diabolo/image.h>
#include <jerror.h>
#include <setjmp.h>

/* Each scan passes over the whole picture, and a small file can hold thousands. */
enum { QUALITY = 95, MOST_SCANS = 500 };

typedef struct failure {
    struct jpeg_error_mgr manager;
    struct jpeg_progress_mgr monitor;
    jmp_buf escape;
    char message[JMSG_LENGTH_MAX];
} failure;

static bool recognizes(bytes content) {
    return has_signature(content, 0, "\xFF\xD8");
}

static _Noreturn void give_up(j_common_ptr codec, const char *message) {
    failure *self = (failure *)codec->err;
    snprintf(self->message, sizeof self->message, "%s", message);
    longjmp(self->escape, 1);
}

static void on_error(j_common_ptr codec) {
    char message[JMSG_LENGTH_MAX];
    codec->err->format_message(codec, message);
    give_up(codec, message);
}

/* Cameras write harmless oddities that draw a warning too, but these warnings mean lost pixels. A file that lacks only
 * its end marker has lost none, which Huffman codes show by not running out, and arithmetic codes cannot show. */
static void on_message(j_common_ptr codec, int level) {
    int code = codec->err->msg_code;
    bool may_be_cut = code == JWRN_JPEG_EOF && ((j_decompress_ptr)codec)->arith_code;
    if (level < 0 && (may_be_cut || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
                      code == JWRN_ARITH_BAD_CODE || code == JWRN_MUST_RESYNC))
        on_error(codec);
}

static void on_progress(j_common_ptr codec) {
    if (((j_decompress_ptr)codec)->input_scan_number > MOST_SCANS)
        give_up(codec, "too many scans");
}

static struct jpeg_error_mgr *watch(failure *self) {
    *self = (failure){.monitor = {on_progress}};
    jpeg_std_error(&self->manager);
    self->manager.error_exit = on_error;
    self->manager.emit_message = on_message;
    return &self->manager;
}

/* A file that was cut between two scans and then closed draws no warning. */
static bool has_every_scan(j_decompress_ptr decoder) {
    for (int c = 0; c < decoder->num_components; c++) {
        if (!decoder->comp_info[c].quant_table)
            return false;
        for (int k = 0; decoder->progressive_mode && k < DCTSIZE2; k++)
            if (decoder->coef_bits[c][k] != 0)
                return false;
    }
    return true;
}

/* A file of several scans is first decoded into coefficients, of two bytes each. */
static bool check_working_memory(j_decompress_ptr decoder, dia_error *error) {
    uint64_t size = 0;
    for (int c = 0; jpeg_has_multiple_scans(decoder) && c < decoder->num_components; c++)
        size += sizeof(JBLOCK) * decoder->comp_info[c].width_in_blocks * decoder->comp_info[c].height_in_blocks;
    return check_memory(size, error);
}

static bool decode(j_decompress_ptr decoder, bytes content, media *item, dia_error *error) {
    failure *trouble = (failure *)decoder->err;
    if (setjmp(trouble->escape))
        return fail(error, "a damaged, cut-off or unusual JPEG file (%s)", trouble->message);
    jpeg_create_decompress(decoder);
    decoder->progress = &trouble->monitor;
    jpeg_mem_src(decoder, content.data, content.size);
    keep_jpeg_notes(decoder);
    jpeg_read_header(decoder, TRUE);
    if (decoder->out_color_space == JCS_UNKNOWN)
        give_up((j_common_ptr)decoder, "neither grey, colour nor CMYK");
    if (!allocate_picture(item, DIA_U8, decoder->image_height, decoder->image_width, decoder->num_components, error) ||
        !check_working_memory(decoder, error))
        return false;
    jpeg_start_decompress(decoder);
    while (decoder->output_scanline < decoder->output_height) {
        JSAMPROW row = (JSAMPROW)item->view.data + decoder->output_scanline * item->view.strides[0];
        jpeg_read_scanlines(decoder, &row, 1);
    }
    while (jpeg_consume_input(decoder) != JPEG_REACHED_EOI)
        continue;
    if (!has_every_scan(decoder))
        give_up((j_common_ptr)decoder, "its last scans are missing");
    read_jpeg_notes(decoder, item->notes);
    if (decoder->out_color_space == JCS_CMYK)
        inks_to_rgb(&item->view, &item->notes->profile);
    item->is_lossy = true;
    return finish_picture(item, count_jpeg_frames(decoder, content), error);
}

static bool read_jpeg(bytes content, media *item, dia_error *error) {
    failure trouble;
    struct jpeg_decompress_struct decoder = {.err = watch(&trouble)};
    bool ok = decode(&decoder, content, item, error);
    jpeg_destroy_decompress(&decoder);
    return ok;
}

static bool encode(j_compress_ptr encoder, FILE *stream, const dia_tensor *picture, const picture_notes *notes,
                   dia_error *error) {
    failure *trouble = (failure *)encoder->err;
    if (setjmp(trouble->escape))
        return fail(error, "%s", trouble->message);
    jpeg_create_compress(encoder);
    jpeg_stdio_dest(encoder, stream);
    encoder->image_height = (JDIMENSION)picture->shape[0];
    encoder->image_width = (JDIMENSION)picture->shape[1];
    encoder->input_components = (int)picture->shape[2];
    encoder->in_color_space = picture->shape[2] == 1 ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_set_defaults(encoder);
    jpeg_set_quality(encoder, QUALITY, TRUE);
    encoder->comp_info[0].h_samp_factor = encoder->comp_info[0].v_samp_factor = 1;
    if (notes)
        set_jpeg_density(encoder, notes);
    jpeg_start_compress(encoder, TRUE);
    if (notes && !write_jpeg_notes(encoder, notes, error))
        return false;
    while (encoder->next_scanline < encoder->image_height) {
        JSAMPROW row = (JSAMPROW)picture->data + encoder->next_scanline * picture->strides[0];
        jpeg_write_scanlines(encoder, &row, 1);
    }
    jpeg_finish_compress(encoder);
    return true;
}

/* A new picture of 8 bits without transparency. */
static dia_tensor *lay_on_white(const dia_tensor *picture, dia_error *error) {
    int64_t shape[3] = {picture->shape[0], picture->shape[1], picture->shape[2] < 3 ? 1 : 3};
    dia_tensor *flat = dia_tensor_new(DIA_U8, 3, shape, error);
    if (flat && dia_image_flatten(flat, picture, 0xFFFFFF, error) != DIA_OK) {
        dia_tensor_free(flat);
        return NULL;
    }
    return flat;
}

static bool write_jpeg(FILE *stream, const media *item, dia_error *error) {
    dia_tensor *picture = has_indices(item) ? paint_indices(item, error) : lay_on_white(&item->view, error);
    failure trouble;
    struct jpeg_compress_struct encoder = {.err = watch(&trouble)};
    bool ok = picture && encode(&encoder, stream, picture, item->notes, error);
    jpeg_destroy_compress(&encoder);
    dia_tensor_free(picture);
    return ok;
}

const file_format jpeg_format = {"JPEG",
                                 {"jpg", "jpeg"},
                                 MEDIA_PICTURE,
                                 .is_eight_bit = true,
                                 .lacks_alpha = true,
                                 .longest_side = JPEG_MAX_DIMENSION,
                                 .recognizes = recognizes,
                                 .read = read_jpeg,
                                 .write = write_jpeg};
REGISTER_FORMAT(jpeg_format)
