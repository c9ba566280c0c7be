#include "formats/notes/place.h"

#include "common/message.h"

#include <stdlib.h>
#include <string.h>

world_place place_for_result(const world_place *source, int rank, const int64_t *sizes, const int64_t *source_sizes) {
    world_place place = *source;
    place.nifti = copy_bytes(source->nifti);
    for (int tag = 0; tag < GEO_TAGS; tag++)
        place.geo[tag] = copy_bytes(source->geo[tag]);
    for (int axis = 0; axis < 3; axis++) {
        place.scale[axis] = axis < rank && sizes[axis] ? (double)source_sizes[axis] / (double)sizes[axis] : 1;
        place.spacing[axis] *= place.scale[axis];
    }
    return place;
}

void world_place_free(world_place *place) {
    free(place->nifti.data);
    for (int tag = 0; tag < GEO_TAGS; tag++)
        free(place->geo[tag].data);
}

double metres_in(const char *unit) {
    static const struct {
        const char *name;
        double metres;
    } units[] = {{"m", 1},           {"meter", 1},     {"cm", 1e-2},      {"mm", 1e-3},
                 {"um", 1e-6},       {"micron", 1e-6}, {"microns", 1e-6}, {"\u00B5m", 1e-6},
                 {"\\u00B5m", 1e-6}, {"nm", 1e-9},     {"inch", 0.0254}};
    for (size_t i = 0; i < COUNT_OF(units); i++)
        if (strcmp(unit, units[i].name) == 0)
            return units[i].metres;
    return 0;
}
