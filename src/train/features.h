#ifndef DIA_TRAIN_FEATURES_H
#define DIA_TRAIN_FEATURES_H

/* Whether outputs are features or scores, and fresh heads for either. All needs the model's lock. */

#include "runtime/model.h"

#include <diabolo/train.h>

typedef enum dia_output_meaning { DIA_GIVES_OTHER, DIA_GIVES_SCORES, DIA_GIVES_FEATURES } dia_output_meaning;

typedef struct dia_features {
    dia_output_meaning kind;
    int output;            /* that holds them */
    dia_tensor type;       /* for inputs of a trial size */
    bool is_channels_last; /* as tokens are */
    int64_t channels, positions;
    bool has_class_token;

    int picture; /* the input that the positions lie over, or -1 */
    bool is_picture_channels_last, is_smaller;
    const char *patches; /* of tokens: the maps that the last of them came from, or NULL */
    int64_t leading_tokens;
} dia_features;

/* features.c: fills an entry for each output. */
dia_status dia_find_features(const dia_model *model, dia_head_kind kind, dia_features *outputs, dia_error *error);

/* replace_head.c: gives the last layers of the outputs that are chosen fresh weights. */
dia_status dia_replace_heads(dia_model *model, const bool *is_chosen, int64_t classes, uint64_t seed, dia_error *error);

/* new_head.c: makes scores of the features take the place of an output. A failure changes nothing. */
dia_status dia_add_head(dia_model *model, int output, const dia_features *features, int64_t classes,
                        bool is_per_position, uint64_t seed, dia_error *error);

#endif
