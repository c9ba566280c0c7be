#ifndef CLI_FORMATS_NOTES_PLACE_H
#define CLI_FORMATS_NOTES_PLACE_H

#include "common/files.h"

typedef enum { GEO_SCALE, GEO_TIE_POINTS, GEO_MATRIX, GEO_KEYS, GEO_NUMBERS, GEO_TEXT, GEO_CAMERA, GEO_TAGS } geo_tag;

/* Where the pixels or voxels lie in the world, which holds for a mask of them too. Axes are those of the view. */
typedef struct world_place {
    double spacing[3]; /* From one to the next, or 0. */
    char unit[24];     /* Of that, as ImageJ names it, or "". */
    bool is_metric;    /* A TIFF stated it with no description, in pixels to the centimetre or inch. */

    /* These stay as their files had them, for pixels that have since become `scale` times as large. */
    bytes nifti;         /* A nifti_image. */
    bytes geo[GEO_TAGS]; /* GeoTIFF's tags, in this machine's byte order. */
    double scale[3];
} world_place;

/* A new place for a grid that covers the same ground with other sizes. */
world_place place_for_result(const world_place *source, int rank, const int64_t *sizes, const int64_t *source_sizes);
void world_place_free(world_place *place);

/* The length of a unit, or 0 if it is unknown. */
double metres_in(const char *unit);

#endif
