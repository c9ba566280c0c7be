/* Weighted sums of losses, and their text. */

#include "backends/table.h"
#include "base/digest.h"
#include "base/memory.h"
#include "base/os/files.h"
#include "train/loss/terms.h"

#include <float.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char SPACES[] = " \t\r\n", DIGITS[] = "0123456789", ENDING[] = ".onnx";
enum { ENDING_LENGTH = sizeof ENDING - 1 };

dia_loss_sum *dia_loss_sum_new(dia_error *error) {
    dia_loss_sum *sum = dia_alloc(NULL, sizeof *sum);
    if (sum)
        *sum = (dia_loss_sum){dia_arena_make(NULL), .text = "", .identity = ""};
    else
        (void)dia_fail_memory(error);
    return sum;
}

static void drop_terms(dia_loss_sum *sum, int kept) {
    while (sum->count > kept) {
        dia_loss_term *term = &sum->terms[--sum->count];
        dia_planner_free(term->weights);
        dia_model_free(term->own);
    }
}

void dia_loss_sum_free(dia_loss_sum *sum) {
    if (!sum)
        return;
    drop_terms(sum, 0);
    dia_arena_clear(&sum->arena);
    dia_free(sum);
}

dia_loss_kind dia_loss_sum_kind(const dia_loss_sum *sum) {
    dia_loss_kind leading = 0;
    for (int i = 0; i < sum->count; i++) {
        dia_loss_kind kind = sum->terms[i].kind;
        if (!leading || kind == DIA_LOSS_CROSS_ENTROPY ||
            (dia_loss_has_classes(kind) && !dia_loss_has_classes(leading)))
            leading = kind;
    }
    return leading;
}

const char *dia_loss_sum_text(const dia_loss_sum *sum) {
    return sum->text;
}

const char *dia_loss_sum_identity(const dia_loss_sum *sum) {
    return sum->identity;
}

/* Whatever the locale has for a decimal point becomes one. */
static const char *joined(dia_arena *arena, const char *before, double weight, const char *name) {
    char factor[40] = "";
    if (weight != 1)
        snprintf(factor, sizeof factor, "%.15g*", weight);
    for (char *at = factor; *(at += strspn(at, "0123456789e+-*.")); at++)
        *at = '.';
    return before ? dia_arena_format(arena, "%s%s%s%s", before, *before ? "+" : "", factor, name) : NULL;
}

/* Keeps the terms from `first` on, unless there has been a failure. */
static dia_status conclude(dia_loss_sum *sum, int first, dia_status status, dia_error *error) {
    const char *text = sum->text, *identity = sum->identity;
    for (int i = first; status == DIA_OK && i < sum->count; i++) {
        text = joined(&sum->arena, text, sum->terms[i].weight, sum->terms[i].name);
        identity = joined(&sum->arena, identity, sum->terms[i].weight, sum->terms[i].identity);
    }
    if (status != DIA_OK || !text || !identity) {
        drop_terms(sum, first);
        return status == DIA_OK ? dia_fail_memory(error) : status;
    }
    sum->text = text;
    sum->identity = identity;
    return DIA_OK;
}

static dia_status add_term(dia_loss_sum *sum, double weight, dia_loss_kind kind, dia_error *error) {
    if (!(weight >= 0 && weight <= FLT_MAX))
        return dia_fail(error, DIA_ERROR_ARGUMENT, "a weight of the loss is %g, expected a finite number of 0 or more",
                        weight);
    if (sum->count == DIA_MOST_LOSS_TERMS)
        return dia_fail(error, DIA_ERROR_LIMIT, "a loss has at most %d terms", DIA_MOST_LOSS_TERMS);
    const char *name = kind ? dia_loss_name(kind) : "model";
    sum->terms[sum->count++] = (dia_loss_term){kind, weight, .name = name, .identity = name};
    return DIA_OK;
}

static dia_status check_model(const dia_model *model, dia_error *error) {
    DIA_TRY(dia_check_supported(model, error));
    if (model->graph->input_count != 2)
        return dia_fail(error, DIA_ERROR_ARGUMENT,
                        "a loss has two inputs, the prediction and then the target, but this model has %d",
                        model->graph->input_count);
    const dia_tensor_info *ports[] = {&model->inputs[0], &model->inputs[1],
                                      model->graph->output_count ? model->outputs : 0};
    for (int i = 0; i < DIA_COUNT_OF(ports); i++)
        if (!ports[i] || ports[i]->is_sequence || ports[i]->is_optional)
            return dia_fail(error, DIA_ERROR_TYPE, "the inputs and the first output of a loss must be plain tensors");
    if (!dia_is_float(ports[0]->dtype))
        return dia_fail(error, DIA_ERROR_TYPE,
                        "the first input of a loss is the prediction, but \"%.200s\" has type %s, and not floats",
                        ports[0]->name, dia_dtype_name(ports[0]->dtype));
    return DIA_OK;
}

/* Makes a model of the last term. */
static dia_status hold_model(dia_loss_sum *sum, dia_model *model, dia_error *error) {
    dia_loss_term *term = &sum->terms[sum->count - 1];
    dia_error cause;
    DIA_TRY(check_model(model, error));
    dia_tensor *bytes = dia_model_save_memory(model, &cause);
    if (!bytes)
        return dia_fail(error, cause.code, "%s", cause.message);
    term->identity =
        dia_arena_format(&sum->arena, "model %016" PRIx64, dia_digest_bytes(0, bytes->data, dia_tensor_bytes(bytes)));
    dia_tensor_free(bytes);
    dia_model_lock(model);
    term->weights = dia_planner_new(model, 0, NULL, NULL, error);
    dia_model_unlock(model);
    return term->weights && term->identity ? DIA_OK : dia_fail_memory(error);
}

dia_status dia_loss_sum_add_model(dia_loss_sum *sum, double weight, dia_model *model, dia_error *error) {
    if (!sum || !model)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "%s is NULL", sum ? "model" : "sum");
    DIA_TRY(add_term(sum, weight, 0, error));
    return conclude(sum, sum->count - 1, hold_model(sum, model, error), error);
}

/* The model is never run by itself, so it needs no threads and no GPU. */
static dia_status add_file(dia_loss_sum *sum, double weight, const char *path, const dia_model_options *given,
                           dia_error *error) {
    dia_model_options options;
    dia_error cause;
    DIA_TRY(dia_read_model_options(given, &options, error));
    DIA_TRY(add_term(sum, weight, 0, error));
    options.backend = dia_default_backend()->name;
    options.threads = 1;
    dia_loss_term *term = &sum->terms[sum->count - 1];
    term->name = path;
    if (!(term->own = dia_model_load(path, &options, &cause)))
        return dia_fail(error, cause.code, "%s", cause.message);
    dia_status status = hold_model(sum, term->own, error);
    if (status != DIA_OK)
        dia_error_prefix(error, "%s", path);
    return status;
}

static bool ends_term(const char *at) {
    at += strspn(at, SPACES);
    return !*at || *at == '+';
}

/* The length of `text` up to the next ".onnx", in any case, that ends a term and starts at `from` or later; or 0. */
static size_t path_length(const char *text, size_t from) {
    for (const char *at = text + from; (at = strchr(at, '.')); at++) {
        int same = 1;
        while (same < ENDING_LENGTH && (at[same] | ' ') == ENDING[same])
            same++;
        if (same == ENDING_LENGTH && ends_term(at + same))
            return (size_t)(at + same - text);
    }
    return 0;
}

/* The length of the path of a file that exists and with which `text` starts, or 0. */
static size_t existing_path(char *text) {
    for (size_t length = 0; (length = path_length(text, length));) {
        char next = text[length];
        text[length] = 0;
        dia_open_file file;
        bool exists = dia_file_open(text, &file);
        text[length] = next;
        if (exists) {
            dia_file_close(file);
            return length;
        }
    }
    return 0;
}

/* Reads "0.5 *" or "1e-3*", if that is there. strtod() sees no decimal point, which would depend on the locale. */
static char *read_weight(char *text, double *weight) {
    enum { MOST_DIGITS = 40, MOST_EXPONENT = 1000 };
    char *digits = text + (*text == '-'), *end;
    int whole = (int)dia_min((int64_t)strspn(digits, DIGITS), MOST_DIGITS);
    char *fraction = digits + whole + (digits[whole] == '.');
    int places = (int)dia_min((int64_t)strspn(fraction, DIGITS), MOST_DIGITS);
    end = fraction + places;
    long exponent = (*end | ' ') == 'e' ? strtol(end + 1, &end, 10) : 0;
    end += strspn(end, SPACES);
    if (*end != '*' || !(whole + places))
        return text;
    char number[2 * MOST_DIGITS + 16];
    snprintf(number, sizeof number, "%s%.*s%.*se%d", *text == '-' ? "-" : "", whole, digits, places, fraction,
             (int)dia_clamp(exponent, -MOST_EXPONENT, MOST_EXPONENT) - places);
    *weight *= strtod(number, NULL);
    return end + 1 + strspn(end + 1, SPACES);
}

static dia_status add_name(dia_loss_sum *sum, double weight, const char *name, dia_error *error) {
    char names[200] = "";
    for (dia_loss_kind kind = 1; dia_loss_name(kind); kind++) {
        if (!strcmp(name, dia_loss_name(kind)))
            return add_term(sum, weight, kind, error);
        snprintf(names + strlen(names), sizeof names - strlen(names), "%s, ", dia_loss_name(kind));
    }
    return dia_fail(error, DIA_ERROR_ARGUMENT,
                    "%s\"%.200s\": expected %sa file that ends in .onnx, or a sum such as dice+0.5*cross-entropy",
                    *name ? "there is no loss " : "the loss has an empty term, ", name, names);
}

/* A file's name may hold + and *, so text that names a file that exists is taken as that. */
static dia_status add_terms(dia_loss_sum *sum, double scale, char *text, const dia_model_options *options,
                            dia_error *error) {
    for (bool goes_on = true; goes_on;) {
        double weight = scale;
        text += strspn(text, SPACES);
        size_t length = existing_path(text);
        if (!length)
            length = existing_path(text = read_weight(text, &weight));
        size_t word = strcspn(text, "+"), path = path_length(text, 0);
        bool is_file = length || (path && (path <= word || memchr(text, '/', word)));
        if (!length)
            length = is_file ? path : word;
        char *name = text;
        text += length + strspn(text + length, SPACES);
        goes_on = *text++ == '+';
        while (length && strchr(SPACES, name[length - 1]))
            length--;
        name[length] = 0;
        DIA_TRY(is_file ? add_file(sum, weight, name, options, error) : add_name(sum, weight, name, error));
    }
    return DIA_OK;
}

dia_status dia_loss_sum_add_text(dia_loss_sum *sum, double weight, const char *text, const dia_model_options *options,
                                 dia_error *error) {
    if (!sum || !text)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "%s is NULL", sum ? "text" : "sum");
    int first = sum->count;
    char *copy = dia_arena_copy(&sum->arena, text, strlen(text) + 1, 1);
    return conclude(sum, first, copy ? add_terms(sum, weight, copy, options, error) : dia_fail_memory(error), error);
}
