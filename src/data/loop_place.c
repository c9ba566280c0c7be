#include "data/loop_place.h"

#include "base/error.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PLACE_NOTE "diabolo.loop"

/* The note has each field's bits in hexadecimal, which is exact and the same in any locale. */
enum {
    WORDS = sizeof(dia_loop_place) / sizeof(uint64_t),
    FIRST_FORMAT_WORDS = offsetof(dia_loop_place, start_metric) / sizeof(uint64_t),
    WORD_LENGTH = 17
};

dia_loop_place dia_first_place(const dia_dataset *dataset, const dia_loop_options *options) {
    const dia_dataset_info *info = dia_dataset_describe(dataset);
    return (dia_loop_place){info->digest, info->samples[DIA_SPLIT_TRAINING], options->batch_size,
                            .further_batches = options->accumulate - 1};
}

dia_status dia_write_place(dia_trainer *trainer, const dia_loop_place *place, dia_error *error) {
    uint64_t words[WORDS];
    char text[WORDS * WORD_LENGTH + 1];
    memcpy(words, place, sizeof words);
    for (size_t i = 0; i < WORDS; i++)
        snprintf(text + i * WORD_LENGTH, WORD_LENGTH + 1, "%016" PRIx64 " ", words[i]);
    return dia_trainer_set_note(trainer, PLACE_NOTE, text, error);
}

static bool parse(const char *text, dia_loop_place *place) {
    uint64_t words[WORDS] = {0};
    size_t count = strlen(text) / WORD_LENGTH;
    if (strlen(text) % WORD_LENGTH || (count != WORDS && count != FIRST_FORMAT_WORDS))
        return false;
    for (size_t i = 0; i < count; i++)
        words[i] = strtoull(text + i * WORD_LENGTH, NULL, 16);
    memcpy(place, words, sizeof words);
    return place->epoch >= 0 && place->done >= 0 && place->done <= place->samples;
}

dia_status dia_read_place(const dia_trainer *trainer, int64_t epochs, dia_loop_place *place, dia_error *error) {
    const char *text = dia_trainer_note(trainer, PLACE_NOTE);
    dia_loop_place saved;
    if (!text)
        return DIA_OK;
    if (!parse(text, &saved))
        return dia_fail(error, DIA_ERROR_FORMAT, "cannot resume: the checkpoint's place in the data is damaged");
    if (saved.digest != place->digest)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "cannot resume: the examples have changed since the checkpoint");
    if (saved.samples != place->samples || saved.batch_size != place->batch_size)
        return dia_fail(error, DIA_ERROR_ARGUMENT,
                        "cannot resume: the checkpoint's epochs have %" PRId64 " samples in batches of %" PRId64
                        ", not %" PRId64 " in batches of %" PRId64,
                        saved.samples, saved.batch_size, place->samples, place->batch_size);
    if (saved.further_batches != place->further_batches)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "cannot resume: `accumulate` has changed since the checkpoint");
    if (saved.epoch > epochs - (saved.done > 0))
        return dia_fail(error, DIA_ERROR_ARGUMENT, "cannot resume: the checkpoint is already past epoch %" PRId64,
                        epochs);
    *place = saved;
    return DIA_OK;
}
