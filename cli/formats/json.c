#include "common/message.h"
#include "formats/findings.h"

#include <jansson.h>
#include <math.h>

static json_t *describe(const findings *all, size_t frame, const dia_finding *finding) {
    json_t *box = all->are_boxes ? checked(json_array()) : NULL;
    for (int i = 0; box && i < 4; i++)
        json_array_append_new(box, checked(json_real(round(100 * finding->box[i]) / 100)));
    return checked(json_pack("{s:o*, s:o*, s:f, s:I, s:s}", "frame",
                             all->is_video ? json_integer((json_int_t)frame) : NULL, "box", box, "score",
                             finding->score, "class", (json_int_t)finding->class_number, "name", finding->name));
}

/* An object to a line. Outside ASCII lie control characters too, which a terminal would obey. */
static bool write_json(FILE *stream, const media *item, dia_error *error) {
    (void)error;
    const findings *all = item->findings;
    bool is_first = true;
    for (size_t frame = 0; frame < all->frame_count; frame++)
        for (size_t i = 0; i < all->frames[frame].count; i++, is_first = false) {
            json_t *object = describe(all, frame, &all->frames[frame].findings[i]);
            fputs(is_first ? "[\n  " : ",\n  ", stream);
            json_dumpf(object, stream, JSON_ENSURE_ASCII | JSON_REAL_PRECISION(7));
            json_decref(object);
        }
    fputs(is_first ? "[]\n" : "\n]\n", stream);
    return true;
}

static const file_format json_format = {"JSON", {"json"}, MEDIA_FINDINGS, .write = write_json};
REGISTER_FORMAT(json_format)
