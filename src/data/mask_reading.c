/* What targets are, given the values in all of them: masks with one clear reading, pictures, or a question to ask. */

#include "data/mask.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* No more values than this are a mask's however they lie. Up to twice DIA_FEW_VALUES are, if they fill areas. */
enum { HANDFUL = 8, MOST_NAMED = 8 };

typedef struct reader {
    dia_arena *arena;
    const dia_mask_question *question;
    const dia_mask_histogram *histogram;
    dia_mask_reading *reading;
    int64_t *culprit;
    dia_error *error;
} reader;

static const dia_found_value *find_unlisted(const dia_mask_table *table, const dia_value_list *list) {
    const dia_found_value *worst = NULL;
    for (const dia_found_value *found = list->values; found < list->values + list->count; found++)
        if (!dia_find_mask_value(table, found->value) && (!worst || found->sum.solid > worst->sum.solid))
            worst = found;
    return worst;
}

/* Takes a stated or recorded table, if it covers the masks. */
static dia_status follow(const reader *self, const dia_mask_table *known, bool is_stated) {
    const dia_mask_question *question = self->question;
    const dia_mask_histogram *histogram = self->histogram;
    dia_mask_table table = {0};
    bool ok = true, has_void = question->has_void && !(is_stated && dia_find_mask_value(known, question->void_value));
    for (int i = 0; ok && i < known->count; i++)
        ok = (has_void && known->entries[i].value == question->void_value) ||
             dia_add_mask_entry(self->arena, &table, known->entries[i].value, known->entries[i].label);
    if (!ok || (has_void && !dia_add_mask_entry(self->arena, &table, question->void_value, DIA_IGNORED)))
        return dia_fail_memory(self->error);
    bool has_looks = !find_unlisted(&table, &histogram->looks);
    bool has_indices = histogram->has_palette && !find_unlisted(&table, &histogram->numbers) &&
                       (is_stated || histogram->colors_repeat || !histogram->colors_move);
    self->reading->by_index = has_indices && (!has_looks || histogram->colors_repeat);
    self->reading->is_blended = !has_looks && !has_indices && dia_are_blends(histogram, &table);
    if (has_looks || has_indices || self->reading->is_blended) {
        self->reading->table = table;
    } else if (is_stated) {
        const dia_found_value *stray = find_unlisted(&table, &histogram->looks);
        *self->culprit = stray->example;
        return dia_fail(self->error, DIA_ERROR_ARGUMENT,
                        "it holds %s, which `mask_values` does not list: give it a class, or add %s=ignore",
                        dia_mask_value_text(stray->value).text, dia_mask_value_text(stray->value).text);
    }
    return DIA_OK;
}

typedef struct value_names {
    char text[MOST_NAMED * sizeof(dia_value_text) + 8];
} value_names;

static value_names name_values(const dia_value_list *list) {
    value_names names = {""};
    int64_t last = INT64_MIN;
    for (int named = 0; named < dia_min(list->count, MOST_NAMED); named++) {
        int64_t next = INT64_MAX;
        for (int i = 0; i < list->count; i++)
            next = list->values[i].value > last ? dia_min(next, list->values[i].value) : next;
        size_t length = strlen(names.text);
        snprintf(names.text + length, sizeof names.text - length, "%s%s%s", named ? ", " : "",
                 dia_mask_value_text(last = next).text,
                 named == MOST_NAMED - 1 && list->count > MOST_NAMED ? ", ..." : "");
    }
    return names;
}

/* Refuses values that do not fit the classes, and blames a mask with the rarest. */
static dia_status refuse(const reader *self, const dia_value_list *list) {
    const dia_mask_question *question = self->question;
    const dia_found_value *rarest = list->values;
    for (int i = 1; i < list->count; i++)
        rarest = list->values[i].sum.pixels <= rarest->sum.pixels ? &list->values[i] : rarest;
    *self->culprit = rarest->example;
    char advice[64] = "";
    if (list->count != question->classes && list->count <= 2 * DIA_FEW_VALUES)
        snprintf(advice, sizeof advice, ", or `dia_model_set_classes(%d)` for a class each", list->count);
    return dia_fail(
        self->error, DIA_ERROR_ARGUMENT,
        "it holds %s, one of %d values in the masks (%s), and it is not clear how those stand for the %" PRId64
        " classes of output \"%s\": give `mask_values = \"VALUE=CLASS,...\"` (a class may be \"ignore\")%s%s",
        dia_mask_value_text(rarest->value).text, list->count, name_values(list).text, question->classes,
        question->output, advice,
        question->channels == 2 || question->channels > 4 ? "" : ", or `loss = DIA_LOSS_MSE` if they are pictures");
}

/* The share of the pixels, apart from those of the commonest value, that lie inside areas. */
static double solid_share(const dia_value_list *list, bool is_lossy, int64_t *commonest) {
    const dia_found_value *most = list->values;
    double pixels = 0, solid = 0;
    for (const dia_found_value *found = list->values; found < list->values + list->count; found++) {
        most = found->sum.pixels > most->sum.pixels ? found : most;
        pixels += found->sum.pixels;
        solid += is_lossy ? found->sum.smooth : found->sum.solid;
    }
    *commonest = most->value;
    pixels -= most->sum.pixels;
    return pixels > 0 ? (solid - (is_lossy ? most->sum.smooth : most->sum.solid)) / pixels : 0;
}

/* Strokes on white paper, or for an output that may be colour, anything in black and white but areas on black. */
static bool is_drawing(const reader *self, const dia_value_list *list, bool is_blended) {
    int64_t white = self->histogram->white, commonest;
    bool is_color = self->question->channels > 1, is_bilevel = true, has_white = false, has_dark = false;
    for (int i = 0; i < list->count; i++) {
        int64_t value = list->values[i].value;
        is_bilevel &= value == 0 || value == white;
        has_white |= value == white;
        has_dark |= value > 0 && value < DIA_FEW_VALUES; /* No ink is so, but class numbers are. */
    }
    double solid = solid_share(list, self->histogram->is_lossy, &commonest);
    bool are_strokes = solid < 0.2 && commonest == white && !has_dark, are_areas = solid >= 0.5 && commonest == 0;
    return (is_color && is_bilevel && has_white && !are_areas) || ((is_color || is_blended) && are_strokes);
}

/* One grey or colour throughout is nobody's way to draw an empty mask. */
static bool is_plain_picture(const dia_mask_histogram *histogram) {
    int64_t value = histogram->looks.values->value;
    return histogram->looks.count == 1 && value >= DIA_FEW_VALUES && value != histogram->white &&
           value != DIA_TRANSPARENT;
}

static bool has_usual_background(const dia_mask_histogram *histogram, const dia_value_list *pure) {
    for (int i = 0; i < pure->count; i++) {
        int64_t value = pure->values[i].value;
        if (value == 0 || value == histogram->white || value == DIA_TRANSPARENT)
            return true;
    }
    return false;
}

static int64_t highest_value(const dia_mask_histogram *histogram) {
    int64_t highest = 0;
    for (int i = 0; i < histogram->looks.count; i++)
        highest = dia_max(highest, histogram->looks.values[i].value);
    return highest;
}

/* Sets `*is_settled` if the targets are areas of a few values with blends between, whatever they stand for. */
static dia_status read_blends(const reader *self, bool *is_settled) {
    const dia_mask_question *question = self->question;
    const dia_mask_histogram *histogram = self->histogram;
    dia_value_list pure;
    dia_mask_table table = {0};
    bool ok = dia_find_pure_values(self->arena, histogram, question->classes, &pure);
    for (int i = 0; ok && i < pure.count; i++)
        ok = dia_add_mask_entry(self->arena, &table, pure.values[i].value, i);
    if (!ok)
        return dia_fail_memory(self->error);
    *is_settled =
        dia_are_blends(histogram, &table) &&
        (question->is_certain || (has_usual_background(histogram, &pure) && dia_are_edges_sharp(histogram, &table)));
    if (!*is_settled || (!question->is_certain && is_drawing(self, &pure, true)))
        return DIA_OK;
    self->reading->is_blended = true;
    if (!dia_rank_values(self->arena, question, &pure, &self->reading->table))
        return dia_fail_memory(self->error);
    return self->reading->table.count ? DIA_OK : refuse(self, &pure);
}

/* Greys that run from black to white. */
static dia_status read_greys(const reader *self) {
    const dia_mask_question *question = self->question;
    const dia_mask_histogram *histogram = self->histogram;
    int64_t highest = highest_value(histogram), white = histogram->white;
    bool are_many =
        histogram->looks.count > DIA_FEW_VALUES || (question->takes_greys && histogram->looks.count >= HANDFUL);
    bool is_bright = 2 * highest > white && !dia_map_get(&histogram->looks.places, &(int64_t){1}, sizeof(int64_t));
    bool fits = question->takes_greys ? are_many || is_bright : are_many && 2 * highest > white;
    if (question->classes != 2 || highest > white || !fits)
        return refuse(self, &histogram->looks);
    self->reading->is_blended = self->reading->is_greys = true;
    bool is_void = question->has_void && question->void_value == white;
    return dia_add_mask_entry(self->arena, &self->reading->table, 0, 0) &&
                   dia_add_mask_entry(self->arena, &self->reading->table, white, is_void ? DIA_IGNORED : 1)
               ? DIA_OK
               : dia_fail_memory(self->error);
}

/* Targets with no reading as masks are pictures, unless they look like masks all the same. */
static dia_status check_pictures(const reader *self) {
    const dia_mask_histogram *histogram = self->histogram;
    const dia_value_list *looks = &histogram->looks;
    if (!histogram->is_lossy && (looks->count <= HANDFUL || (looks->count <= 2 * DIA_FEW_VALUES &&
                                                             solid_share(looks, false, &(int64_t){0}) >= 0.2)))
        return refuse(self, looks);
    int crisp = 0;
    for (int i = 0; i < looks->count; i++)
        crisp += looks->values[i].is_crisp;
    if (2 * histogram->crisp_masks <= histogram->masks || crisp < 2 || crisp > self->question->classes + 1)
        return DIA_OK;
    *self->culprit = histogram->rich_example;
    return dia_fail(
        self->error, DIA_ERROR_ARGUMENT,
        "it is a picture of many values, and most targets are masks of %d: replace it, or give `loss = DIA_LOSS_MSE` "
        "if all are pictures",
        crisp);
}

static dia_status infer(const reader *self) {
    const dia_mask_question *question = self->question;
    const dia_mask_histogram *histogram = self->histogram;
    bool are_few = !histogram->is_lossy && histogram->looks.count <= DIA_FEW_VALUES, is_settled;
    if (!question->is_certain &&
        (is_plain_picture(histogram) || (are_few && is_drawing(self, &histogram->looks, false))))
        return DIA_OK;
    if (!histogram->is_lossy && !dia_number_exact_values(self->arena, question, histogram, self->reading))
        return dia_fail_memory(self->error);
    if (self->reading->table.count)
        return DIA_OK;
    if (histogram->is_lossy && highest_value(histogram) < DIA_FEW_VALUES)
        return dia_fail(self->error, DIA_ERROR_ARGUMENT,
                        "the masks are black, or class numbers that JPEG has blurred: save them as PNG");
    DIA_TRY(read_blends(self, &is_settled));
    return is_settled ? DIA_OK : question->is_certain ? read_greys(self) : check_pictures(self);
}

/* With more than two classes, ranking other values anew would change what the model's classes mean. */
static dia_status check_against_record(const reader *self) {
    const dia_mask_table *recorded = &self->question->recorded, *found = &self->reading->table;
    if (self->question->classes == 2 || dia_mask_class_count(recorded) != self->question->classes)
        return DIA_OK;
    for (const dia_mask_entry *entry = found->entries; entry < found->entries + found->count; entry++) {
        const dia_mask_entry *before = dia_find_mask_value(recorded, entry->value);
        if (before && before->label != entry->label && dia_is_color(entry->value))
            return dia_fail(
                self->error, DIA_ERROR_ARGUMENT,
                "the masks have some of the colours that the model records and some others, so their classes "
                "are not clear: give `mask_values = \"VALUE=CLASS,...\"`, or `dia_model_set_classes(%" PRId64
                ")` to start anew",
                self->question->classes);
    }
    return DIA_OK;
}

static dia_status find_table(const reader *self) {
    const dia_mask_question *question = self->question;
    if (dia_mask_class_count(&question->stated) > question->classes)
        return dia_fail(self->error, DIA_ERROR_ARGUMENT,
                        "`mask_values` has class %" PRId64 ", and output \"%s\" has classes 0 to %" PRId64
                        ": give `dia_model_set_classes(%" PRId64 ")`",
                        dia_mask_class_count(&question->stated) - 1, question->output, question->classes - 1,
                        dia_mask_class_count(&question->stated));
    if (question->stated.count)
        return follow(self, &question->stated, true);
    if (question->recorded.count && dia_mask_class_count(&question->recorded) <= question->classes)
        DIA_TRY(follow(self, &question->recorded, false));
    if (self->reading->table.count)
        return DIA_OK;
    DIA_TRY(infer(self));
    return check_against_record(self);
}

dia_status dia_interpret_histogram(dia_arena *arena, const dia_mask_question *question,
                                   const dia_mask_histogram *histogram, dia_mask_reading *reading, int64_t *culprit,
                                   dia_error *error) {
    *reading = (dia_mask_reading){.white = histogram->white};
    DIA_TRY(find_table(&(reader){arena, question, histogram, reading, culprit, error}));
    int counted = 0;
    for (int i = 0; i < reading->table.count; i++)
        counted += reading->table.entries[i].label != DIA_IGNORED;
    reading->is_soft = reading->is_blended && !histogram->is_lossy && question->channels == 1 && counted == 2 &&
                       dia_find_mask_label(&reading->table, 0) && dia_find_mask_label(&reading->table, 1);
    return DIA_OK;
}
