#ifndef CLI_FORMATS_NOTES_H
#define CLI_FORMATS_NOTES_H

#include "formats/notes/place.h"

/* The keyword of a JPEG's comment. */
#define COMMENT_KEYWORD "Comment"

typedef struct text_note {
    char *keyword, *text;
    char *language, *translated_keyword; /* Both NULL unless the text is known to be UTF-8. */
} text_note;

/* PNG's own ways to describe colour, which a profile overrides, but for cICP. */
typedef enum {
    GAMMA,
    CHROMATICITIES,
    SRGB_INTENT,
    CODE_POINTS,
    MASTERING_DISPLAY,
    LIGHT_LEVELS,
    COLOR_CHUNKS
} color_chunk;

/* What a picture's file holds besides its pixels, in a form that no format owns. What it lacks has size 0. */
typedef struct picture_notes {
    bytes profile;             /* ICC. */
    bytes color[COLOR_CHUNKS]; /* As PNG stores them. */
    bytes exif;                /* From its TIFF header on. */
    bytes xmp, xmp_extension;  /* The second is the part for which a JPEG's segment had no room. */
    bytes resources;           /* Photoshop's, among which is IPTC. */
    text_note *texts;
    size_t text_count;
    double density[2]; /* Pixels per metre across and down, or only their ratio; or 0. */
    bool has_unit;
    int orientation; /* As in EXIF, if the file has a tag of its own for it; or 0. */
    world_place place;
    bytes no_data;        /* As text, the value that stands for none in a map. */
    bool is_tiled;        /* The file was a TIFF of tiles. */
    bool is_big_tiff;     /* It was a BigTIFF. */
    bool has_unsure_axes; /* What are given as its channels came first in a TIFF, and may be slices. */
    bytes video_header;   /* The parameters of a Y4M file. */
} picture_notes;

picture_notes *picture_notes_new(void);
void picture_notes_free(picture_notes *notes);

/* Copies the strings. */
void add_text(picture_notes *notes, text_note text);

/* Adds text of an unknown encoding. */
void add_comment(picture_notes *notes, const char *text);

/* A new string, for a format that has only comments: other text has its keyword before it. */
char *text_as_comment(const text_note *note);

/* Whether a density is a round number of pixels to the centimetre, and not to the inch. */
bool is_whole_in_centimetres(double density);

/* From 1 to 8: the file's own, or else EXIF's, or else XMP's. */
int orientation_of(const picture_notes *notes);

/* New notes for an upright picture of this size, grey or in colour, that was made from one that had `source`. */
picture_notes *notes_for_result(const picture_notes *source, int64_t width, int64_t height, bool is_grey);

#endif
