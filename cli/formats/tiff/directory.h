#ifndef CLI_FORMATS_TIFF_DIRECTORY_H
#define CLI_FORMATS_TIFF_DIRECTORY_H

/* Tags as they are stored, for those that libtiff does not know or would round: GeoTIFF's, and EXIF's. */

#include "formats/tiff/tiff_file.h"

typedef struct raw_tag {
    uint16_t number, type;
    uint32_t count;
    bytes value; /* In this machine's byte order, with a zero after it. */
} raw_tag;

typedef struct directory {
    raw_tag *tags;
    size_t count;
} directory;

/* The tags at `offset` that `is_wanted`, if that is given. What cannot be read is left out. */
directory read_directory(tiff_file *self, uint64_t offset, bool (*is_wanted)(uint16_t number));
void directory_free(directory *tags);

/* Changes the byte order of its value. */
void swap_tag(const raw_tag *tag);

/* The tag of this number and type, or NULL. */
const raw_tag *find_tag(const directory *tags, uint16_t number, TIFFDataType type);

/* Puts a directory at the end of a file that is being written, and gives its offset. The tags are in order. */
uint64_t append_directory(tiff_file *self, const directory *tags);

/* The EXIF data, as a JPEG would hold it, of the current page. The second sets that page's tags from such data. */
bytes read_tiff_exif(tiff_file *self);
void write_tiff_exif(tiff_file *self, bytes exif);

/* GeoTIFF's tags and GDAL's value for "no data", likewise. */
void read_geo_tags(tiff_file *self, picture_notes *notes);
void write_geo_tags(tiff_file *self, const picture_notes *notes, int row_axis);

#endif
