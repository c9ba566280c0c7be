/* EXIF data is a TIFF file without pixels: a few tags of the page itself, and two directories that hang from it. */
#include "common/message.h"
#include "common/text.h"
#include "formats/notes/exif.h"
#include "formats/tiff/directory.h"

#include <stdlib.h>
#include <string.h>

#define NATIVE_ORDER (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? EXIF_BYTE_ORDER_MOTOROLA : EXIF_BYTE_ORDER_INTEL)

/* The last alone is not worth keeping. */
static const uint16_t texts[] = {TIFFTAG_DOCUMENTNAME, TIFFTAG_MAKE,      TIFFTAG_MODEL,   TIFFTAG_DATETIME,
                                 TIFFTAG_ARTIST,       TIFFTAG_COPYRIGHT, TIFFTAG_SOFTWARE};

static const struct {
    uint32_t pointer;
    ExifIfd directory;
} branches[] = {{TIFFTAG_EXIFIFD, EXIF_IFD_EXIF}, {TIFFTAG_GPSIFD, EXIF_IFD_GPS}};

/* Those that hold offsets would point to nothing. */
static bool can_move(uint16_t number) {
    return number != EXIF_TAG_INTEROPERABILITY_IFD_POINTER && number != EXIF_TAG_MAKER_NOTE &&
           number != EXIF_TAG_EXIF_IFD_POINTER && number != EXIF_TAG_GPS_INFO_IFD_POINTER;
}

static void add_entry(ExifContent *content, const raw_tag *tag) {
    ExifEntry *entry = checked(exif_entry_new());
    entry->tag = tag->number;
    entry->format = tag->type;
    entry->components = tag->count;
    entry->size = (unsigned)tag->value.size;
    entry->data = copy_bytes(tag->value).data;
    exif_content_add_entry(content, entry);
    exif_entry_unref(entry);
}

bytes read_tiff_exif(tiff_file *self) {
    ExifData *data = load_exif((bytes){0});
    exif_data_set_byte_order(data, NATIVE_ORDER);
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(branches); i++) {
        uint64_t offset = 0;
        if (!TIFFGetField(self->handle, branches[i].pointer, &offset) || !offset)
            continue;
        directory tags = read_directory(self, offset, can_move);
        for (size_t j = 0; j < tags.count; j++, count++)
            add_entry(data->ifd[branches[i].directory], &tags.tags[j]);
        directory_free(&tags);
    }
    for (size_t i = 0; i < COUNT_OF(texts) && (count || texts[i] != TIFFTAG_SOFTWARE); i++) {
        char *text = NULL;
        if (!TIFFGetField(self->handle, texts[i], &text) || !text)
            continue;
        bytes value = {(unsigned char *)text, strlen(text) + 1};
        add_entry(data->ifd[EXIF_IFD_0], &(raw_tag){texts[i], TIFF_ASCII, (uint32_t)value.size, value});
        count++;
    }
    bytes exif = count ? save_exif(data) : (bytes){0};
    exif_data_unref(data);
    return exif;
}

static int compare_numbers(const void *a, const void *b) {
    return ((const raw_tag *)a)->number - ((const raw_tag *)b)->number;
}

/* libexif's own change of byte order passes over floats. */
static void write_branch(tiff_file *self, uint32_t pointer, const ExifContent *content) {
    directory tags = {checked(calloc(content->count + 1, sizeof(raw_tag)))};
    for (unsigned i = 0; i < content->count; i++) {
        const ExifEntry *entry = content->entries[i];
        if (can_move((uint16_t)entry->tag) && entry->size)
            tags.tags[tags.count++] =
                (raw_tag){(uint16_t)entry->tag, (uint16_t)entry->format, (uint32_t)entry->components,
                          copy_bytes((bytes){entry->data, entry->size})};
    }
    for (size_t i = 0; exif_data_get_byte_order(content->parent) != NATIVE_ORDER && i < tags.count; i++)
        swap_tag(&tags.tags[i]);
    qsort(tags.tags, tags.count, sizeof(raw_tag), compare_numbers);
    if (tags.count)
        TIFFSetField(self->handle, pointer, append_directory(self, &tags));
    directory_free(&tags);
}

static void write_text(tiff_file *self, const ExifData *data, uint16_t number) {
    const ExifEntry *entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], number);
    if (!entry || entry->format != EXIF_FORMAT_ASCII || !entry->size)
        return;
    char *text = copy_text((const char *)entry->data, entry->size);
    if (!is_structural(text))
        TIFFSetField(self->handle, number, text);
    free(text);
}

void write_tiff_exif(tiff_file *self, bytes exif) {
    ExifData *data = load_exif(exif);
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        write_text(self, data, texts[i]);
    write_text(self, data, TIFFTAG_IMAGEDESCRIPTION);
    for (size_t i = 0; i < COUNT_OF(branches); i++)
        write_branch(self, branches[i].pointer, data->ifd[branches[i].directory]);
    exif_data_unref(data);
}
