#ifndef DIA_IMAGE_TRANSPARENCY_H
#define DIA_IMAGE_TRANSPARENCY_H

#include "image/view.h"

/* What replaces the colours that hide under transparency. */
typedef enum dia_alpha_fill {
    DIA_SPREAD,  /* The nearest visible colours: for results that keep the alpha, whose edges then show no fringe. */
    DIA_FLATTEN, /* A background that the picture stands out from: for a model that must see shapes as a viewer does. */
    DIA_ON_WHITE, /* That background for a part, once it has been chosen for the whole. */
    DIA_ON_BLACK
} dia_alpha_fill;

/* Above 0 if what is visible would be lost on white. That of a picture is the sum of those of its parts. */
double dia_lightness(const dia_tensor *picture);

/* An alpha channel that is opaque throughout counts as none. */
bool dia_has_transparency(const dia_tensor *picture);

/* Makes `copy` a picture that does not depend on hidden colours. The caller frees its data with dia_free().
 * That is NULL if the picture has no transparency, and so serves as it is. */
dia_status dia_cover_hidden(const dia_tensor *picture, dia_alpha_fill cover, const dia_allocator *allocator,
                            dia_tensor *copy, dia_error *error);

#endif
