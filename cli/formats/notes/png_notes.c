#include "formats/notes/png_notes.h"

#include "common/message.h"
#include "formats/notes/exif.h"
#include "formats/notes/profile.h"
#include "formats/notes/xmp.h"
#include "os/os.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#define XMP_KEYWORD "XML:com.adobe.xmp"
/* ImageMagick's way to store a JPEG's segments as text, which ExifTool and GIMP share. */
#define RAW_KEYWORD "Raw profile type "

/* The first are in the order of color_chunk. */
static const png_byte kept_chunks[][5] = {"gAMA", "cHRM", "sRGB", "cICP", "mDCV", "cLLI", "iCCP", "eXIf", "acTL"};

void keep_png_notes(png_structp png) {
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_ALWAYS, (png_const_bytep)kept_chunks, COUNT_OF(kept_chunks));
    png_set_chunk_malloc_max(png, MOST_PROFILE_BYTES);
}

static bytes find_chunk(png_structp png, png_infop info, const void *name, bool may_follow_pixels) {
    png_unknown_chunkp chunks;
    for (int i = 0, count = png_get_unknown_chunks(png, info, &chunks); i < count; i++)
        if (memcmp(chunks[i].name, name, 4) == 0 && (may_follow_pixels || !(chunks[i].location & PNG_AFTER_IDAT)))
            return (bytes){chunks[i].data, chunks[i].size};
    return (bytes){0};
}

uint32_t count_png_frames(png_structp png, png_infop info) {
    bytes control = find_chunk(png, info, "acTL", false);
    return control.size == 8 ? big_endian(control.data, 4) : 1;
}

/* The chunk is a name, a method, and the deflated profile. */
static bytes inflate_profile(bytes chunk) {
    if (!chunk.size)
        return (bytes){0};
    bytes deflated = bytes_from(chunk, strnlen((const char *)chunk.data, chunk.size) + 2);
    uLongf size = MOST_PROFILE_BYTES;
    unsigned char *room = checked(malloc(size));
    bytes profile = copy_bytes((bytes){room, uncompress(room, &size, deflated.data, deflated.size) == Z_OK ? size : 0});
    free(room);
    return profile;
}

/* The text is a line with a name, one with the size, and hexadecimal digits. */
static bytes decode_raw(const char *text) {
    for (int line = 0; line < 2; line++) {
        text += strspn(text, " \n");
        text += strcspn(text, "\n");
    }
    bytes content = {checked(calloc(strlen(text) / 2 + 1, 1)), 0};
    for (; *text; text++)
        if (isxdigit((unsigned char)text[0]) && isxdigit((unsigned char)text[1])) {
            content.data[content.size++] = (unsigned char)strtol((char[]){text[0], text[1], '\0'}, NULL, 16);
            text++;
        }
    return content;
}

/* IPTC comes as Photoshop's resources, or bare, when it is wrapped as one. */
static void keep_resources(bytes *resources, bytes content) {
    if (has_signature(content, 0, "\x1C")) {
        unsigned char head[12] = "8BIM\4\4";
        png_save_uint_32(head + 8, (png_uint_32)content.size);
        append_bytes(resources, head, sizeof head);
        append_bytes(resources, content.data, content.size);
        append_bytes(resources, "", content.size % 2);
    } else {
        append_bytes(resources, content.data, content.size);
    }
}

/* False if the kind is unknown. */
static bool read_raw(const char *kind, const char *text, picture_notes *notes) {
    bytes content = decode_raw(text);
    bool is_known = true;
    if (strcasecmp(kind, "exif") == 0 || (strcasecmp(kind, "APP1") == 0 && has_signature(content, 0, EXIF_PREFIX)))
        keep_exif(&notes->exif, content);
    else if (strcasecmp(kind, "xmp") == 0)
        append_bytes(&notes->xmp, content.data, notes->xmp.size ? 0 : content.size);
    else if (strcasecmp(kind, "iptc") == 0 || strcasecmp(kind, "8bim") == 0)
        keep_resources(&notes->resources, content);
    else if (strcasecmp(kind, "icc") == 0 || strcasecmp(kind, "icm") == 0)
        append_bytes(&notes->profile, content.data, notes->profile.size ? 0 : content.size);
    else
        is_known = false;
    free(content.data);
    return is_known;
}

/* ImageMagick repeats EXIF as text, and these would contradict the result's. */
static bool is_stale(const char *keyword) {
    static const char *const starts[] = {"exif:Orientation", "exif:Pixel",       "exif:ExifImage",
                                         "exif:ImageWidth",  "exif:ImageLength", "exif:thumbnail:"};
    for (size_t i = 0; i < COUNT_OF(starts); i++)
        if (strncmp(keyword, starts[i], strlen(starts[i])) == 0)
            return true;
    return false;
}

static void read_text(const png_text *text, picture_notes *notes) {
    bool is_raw = strncmp(text->key, RAW_KEYWORD, strlen(RAW_KEYWORD)) == 0;
    if (strcmp(text->key, XMP_KEYWORD) == 0)
        append_bytes(&notes->xmp, text->text, notes->xmp.size ? 0 : strlen(text->text));
    else if (!is_stale(text->key) && !(is_raw && read_raw(text->key + strlen(RAW_KEYWORD), text->text, notes)))
        add_text(notes, (text_note){text->key, text->text, text->lang, text->lang_key});
}

void read_png_notes(png_structp png, png_infop info, picture_notes *notes) {
    for (int i = 0; i < COLOR_CHUNKS; i++)
        notes->color[i] = copy_bytes(find_chunk(png, info, kept_chunks[i], false));
    notes->profile = inflate_profile(find_chunk(png, info, "iCCP", false));
    keep_exif(&notes->exif, find_chunk(png, info, "eXIf", true));
    png_textp texts;
    for (int i = 0, count = png_get_text(png, info, &texts, NULL); i < count; i++)
        read_text(&texts[i], notes);
    png_uint_32 across, down;
    int unit;
    if (png_get_pHYs(png, info, &across, &down, &unit) && across && down) {
        notes->density[0] = across;
        notes->density[1] = down;
        notes->has_unit = unit == PNG_RESOLUTION_METER;
    }
}

static void write_chunk(png_structp png, const void *name, bytes content) {
    if (content.size)
        png_write_chunk(png, name, content.data, content.size);
}

/* Writes a chunk that starts with a keyword, and frees `rest`. */
static void write_keyed(png_structp png, const char *name, const char *keyword, bytes rest) {
    bytes chunk = {0};
    append_bytes(&chunk, keyword, strlen(keyword) + 1);
    append_bytes(&chunk, rest.data, rest.size);
    write_chunk(png, name, chunk);
    free(chunk.data);
    free(rest.data);
}

static void write_profile(png_structp png, bytes profile) {
    uLongf size = compressBound(profile.size);
    unsigned char *rest = checked(calloc(size + 1, 1));
    compress(rest + 1, &size, profile.data, profile.size);
    write_keyed(png, "iCCP", "ICC profile", (bytes){rest, size + 1});
}

static void write_text(png_structp png, const text_note *note) {
    bytes rest = {0};
    if (note->language) {
        append_bytes(&rest, "\0", 2); /* Not compressed. */
        append_bytes(&rest, note->language, strlen(note->language) + 1);
        append_bytes(&rest, note->translated_keyword, strlen(note->translated_keyword) + 1);
    }
    append_bytes(&rest, note->text, strlen(note->text));
    write_keyed(png, note->language ? "iTXt" : "tEXt", note->keyword, rest);
}

static void write_resources(png_structp png, bytes resources) {
    memory_stream memory;
    FILE *stream = open_memory(&memory);
    fprintf(stream, "\niptc\n%8zu", resources.size);
    for (size_t i = 0; i < resources.size; i++)
        fprintf(stream, "%s%02x", i % 36 ? "" : "\n", resources.data[i]);
    fputc('\n', stream);
    char *text = close_memory(&memory);
    write_keyed(png, "tEXt", RAW_KEYWORD "iptc", (bytes){(unsigned char *)text, memory.size});
}

void write_png_notes(png_structp png, const picture_notes *notes) {
    for (int i = 0; i < COLOR_CHUNKS; i++)
        if (i != SRGB_INTENT || !notes->profile.size) /* A file may not have both. */
            write_chunk(png, kept_chunks[i], notes->color[i]);
    if (notes->profile.size)
        write_profile(png, notes->profile);
    if (notes->density[0]) {
        unsigned char size[9] = {[8] = notes->has_unit ? PNG_RESOLUTION_METER : PNG_RESOLUTION_UNKNOWN};
        for (size_t axis = 0; axis < 2; axis++)
            png_save_uint_32(size + 4 * axis, (png_uint_32)lrint(fmin(notes->density[axis], PNG_UINT_31_MAX)));
        write_chunk(png, "pHYs", (bytes){size, sizeof size});
    }
    write_chunk(png, "eXIf", notes->exif);
    bytes xmp = xmp_joined(notes->xmp, notes->xmp_extension);
    if (xmp.size)
        write_text(png, &(text_note){XMP_KEYWORD, (char *)xmp.data, "", ""});
    free(xmp.data);
    if (notes->resources.size)
        write_resources(png, notes->resources);
    for (size_t i = 0; i < notes->text_count; i++)
        write_text(png, &notes->texts[i]);
}
