#include "train/optimizer.h"

#include "base/integers.h"
#include "base/memory.h"
#include "base/options.h"
#include "runtime/model.h"
#include "train/rates.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

void dia_optimizer_options_init(dia_optimizer_options *options, size_t size, dia_optimizer_kind kind) {
    dia_optimizer_options defaults = {.kind = kind,
                                      .learning_rate = 1e-3,
                                      .weight_decay = kind == DIA_OPTIMIZER_ADAMW ? 0.01 : 0,
                                      .beta1 = 0.9,
                                      .beta2 = 0.999,
                                      .epsilon = 1e-8,
                                      .clip_norm = INFINITY,
                                      .fresh_factor = 1};
    dia_options_init(options, size, &defaults, sizeof defaults);
}

static dia_status check_amount(const char *name, double value, dia_error *error) {
    if (!(value >= 0 && value <= FLT_MAX))
        return dia_fail(error, DIA_ERROR_ARGUMENT, "%s is %g, expected a finite number of 0 or more", name, value);
    return DIA_OK;
}

static dia_status check_share(const char *name, double value, dia_error *error) {
    if (!(value >= 0 && value < 1))
        return dia_fail(error, DIA_ERROR_ARGUMENT, "%s is %g, expected at least 0 and below 1", name, value);
    return DIA_OK;
}

static dia_status read_options(const dia_optimizer_options *given, dia_optimizer_options *o, dia_error *error) {
    dia_optimizer_options_init(o, sizeof *o, DIA_OPTIMIZER_ADAM);
    DIA_TRY(dia_options_read(o, sizeof *o, given, "dia_optimizer_options", error));
    if (o->kind < DIA_OPTIMIZER_SGD || o->kind > DIA_OPTIMIZER_ADAMW)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "there is no optimiser of kind %d", (int)o->kind);
    DIA_TRY(check_amount("the learning rate", o->learning_rate, error));
    DIA_TRY(check_amount("the final rate", o->final_rate, error));
    DIA_TRY(check_amount("the factor for fresh layers", o->fresh_factor, error));
    DIA_TRY(check_amount("the weight decay", o->weight_decay, error));
    DIA_TRY(check_amount("the momentum", o->momentum, error));
    DIA_TRY(check_share("beta1", o->beta1, error));
    DIA_TRY(check_share("beta2", o->beta2, error));
    /* A weight whose gradient is zero would become 0 / 0. */
    if (!(o->epsilon >= FLT_MIN && o->epsilon <= FLT_MAX))
        return dia_fail(error, DIA_ERROR_ARGUMENT, "epsilon is %g, expected a positive float32", o->epsilon);
    if (!(o->clip_norm > 0))
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the clipping norm is %g, expected more than 0", o->clip_norm);
    if (o->warmup_steps < 0 || o->total_steps < 0)
        return dia_fail(error, DIA_ERROR_ARGUMENT,
                        "there are %" PRId64 " warm-up steps and %" PRId64 " in total, expected 0 or more of each",
                        o->warmup_steps, o->total_steps);
    return DIA_OK;
}

dia_optimizer *dia_optimizer_new(const dia_optimizer_options *options, dia_error *error) {
    dia_optimizer_options own;
    if (read_options(options, &own, error) != DIA_OK)
        return NULL;
    dia_optimizer *optimizer = dia_alloc_zeroed(NULL, sizeof *optimizer);
    if (optimizer)
        optimizer->options = own;
    else
        (void)dia_fail_memory(error);
    return optimizer;
}

void dia_optimizer_free(dia_optimizer *optimizer) {
    if (!optimizer)
        return;
    for (int i = 0; i < optimizer->variable_count; i++) {
        dia_free(optimizer->moments[i].values[0]);
        dia_free(optimizer->moments[i].values[1]);
    }
    dia_free(optimizer->moments);
    dia_free(optimizer);
}

int64_t dia_optimizer_steps(const dia_optimizer *optimizer) {
    return optimizer->steps;
}

static double scheduled(const dia_optimizer *optimizer, double peak, double last) {
    const dia_optimizer_options *o = &optimizer->options;
    int64_t step = optimizer->steps;
    if (step < o->warmup_steps)
        return peak * (double)(step + 1) / (double)o->warmup_steps;
    if (!o->total_steps)
        return peak;
    if (step >= o->total_steps)
        return last;
    double progress = (double)(step - o->warmup_steps) / (double)(o->total_steps - o->warmup_steps);
    return last + (peak - last) * (1 + cos(M_PI * progress)) / 2;
}

double dia_optimizer_rate(const dia_optimizer *optimizer) {
    return scheduled(optimizer, optimizer->options.learning_rate, optimizer->options.final_rate);
}

/* A rate of its own stays in proportion to the others', unless those stand still. */
static double rate_of(const dia_optimizer *optimizer, const dia_moments *moments) {
    if (!moments->has_rate)
        return dia_optimizer_rate(optimizer) * (moments->is_fresh ? optimizer->options.fresh_factor : 1);
    return moments->rate_of_others > 0 ? dia_optimizer_rate(optimizer) * moments->rate / moments->rate_of_others
                                       : scheduled(optimizer, moments->rate, 0);
}

dia_status dia_check_rate(double rate, dia_error *error) {
    return check_amount("the learning rate", rate, error);
}

dia_status dia_optimizer_set_rate(dia_optimizer *optimizer, double learning_rate, dia_error *error) {
    DIA_TRY(dia_check_rate(learning_rate, error));
    optimizer->options.learning_rate = learning_rate;
    return DIA_OK;
}

static dia_status mark_fresh_layers(dia_optimizer *optimizer, dia_model *model, dia_error *error) {
    dia_model_lock(model);
    bool *is_fresh = dia_find_fresh_layers(model);
    dia_model_unlock(model);
    if (!is_fresh)
        return dia_fail_memory(error);
    for (int i = 0; i < optimizer->variable_count; i++)
        optimizer->moments[i].is_fresh = is_fresh[i];
    dia_free(is_fresh);
    return DIA_OK;
}

dia_status dia_replace_options(dia_optimizer *optimizer, const dia_optimizer_options *given, dia_model *model,
                               dia_error *error) {
    dia_optimizer_options options;
    DIA_TRY(read_options(given, &options, error));
    if (options.kind != optimizer->options.kind)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "an optimiser keeps its kind");
    if (options.fresh_factor != 1)
        DIA_TRY(mark_fresh_layers(optimizer, model, error));
    optimizer->options = options;
    for (int i = 0; i < optimizer->variable_count; i++)
        optimizer->moments[i].rate_of_others = options.learning_rate;
    return DIA_OK;
}

dia_status dia_optimizer_serve(dia_optimizer *optimizer, dia_model *model, dia_error *error) {
    const dia_graph *graph = model->graph;
    if (optimizer->is_serving)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the optimiser already serves another trainer");
    if (!optimizer->moments) {
        optimizer->moments = dia_alloc(&graph->arena.allocator, (size_t)graph->variable_count * sizeof(dia_moments));
        if (!optimizer->moments)
            return dia_fail_memory(error);
        optimizer->variable_count = graph->variable_count;
        for (int i = 0; i < graph->variable_count; i++)
            optimizer->moments[i] = (dia_moments){dia_tensor_count(&graph->variables[i]->tensor)};
    }
    bool fits = optimizer->variable_count == graph->variable_count;
    for (int i = 0; fits && i < graph->variable_count; i++)
        fits = optimizer->moments[i].count == dia_tensor_count(&graph->variables[i]->tensor);
    if (!fits)
        return dia_fail(error, DIA_ERROR_SHAPE, "the optimiser has served a model with other variables");
    if (!optimizer->steps && optimizer->options.fresh_factor != 1)
        DIA_TRY(mark_fresh_layers(optimizer, model, error));
    optimizer->is_serving = true;
    return DIA_OK;
}

int dia_moment_count(const dia_optimizer *optimizer) {
    return optimizer->options.kind != DIA_OPTIMIZER_SGD ? 2 : optimizer->options.momentum != 0;
}

dia_status dia_reserve_moments(const dia_optimizer *optimizer, dia_moments *moments, const dia_allocator *allocator,
                               dia_error *error) {
    for (int i = 0; i < dia_moment_count(optimizer); i++) {
        if (!moments->values[i])
            moments->values[i] = dia_alloc_zeroed(allocator, (size_t)moments->count * sizeof(float));
        if (!moments->values[i])
            return dia_fail_memory(error);
    }
    return DIA_OK;
}

dia_descent dia_next_descent(const dia_optimizer *optimizer, const dia_moments *moments) {
    const dia_optimizer_options *o = &optimizer->options;
    double rate = rate_of(optimizer, moments);
    double step = (double)moments->steps + 1;
    bool is_decoupled = o->kind == DIA_OPTIMIZER_ADAMW;
    dia_descent rule = {.scale = 1,
                        .decay = is_decoupled ? 0 : (float)o->weight_decay,
                        .first_keeps = (float)o->momentum,
                        .first_takes = 1,
                        .shrink = is_decoupled ? (float)(1 - rate * o->weight_decay) : 1,
                        .rate = (float)rate};
    if (o->kind == DIA_OPTIMIZER_SGD)
        return rule;
    rule.first_keeps = (float)o->beta1;
    rule.first_takes = (float)(1 - o->beta1);
    rule.second_keeps = (float)o->beta2;
    rule.second_takes = (float)(1 - o->beta2);
    rule.rate = (float)(rate / (1 - pow(o->beta1, step)));
    rule.root_scale = (float)(1 / sqrt(1 - pow(o->beta2, step)));
    rule.epsilon = (float)o->epsilon;
    return rule;
}
