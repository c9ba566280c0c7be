/* The trainer that the command line asks for, and the account of all that it assumes. */

#include "common/command.h"
#include "common/message.h"
#include "common/ports.h"
#include "common/ranks.h"
#include "train/objective.h"
#include "train/settings.h"
#include "train/training.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static int64_t steps_per_epoch(const training *self) {
    dia_loop_options loop = loop_settings();
    return dia_loop_updates(self->data.dataset, &loop);
}

static dia_parameter_info counts_of(const training *self) {
    dia_parameter_info counts;
    dia_trainer_count_parameters(self->trainer, &counts, sizeof counts);
    return counts;
}

static bool has_batch_norm(const dia_model *model) {
    for (size_t i = 0; i < dia_model_node_count(model); i++)
        if (strcmp(dia_model_node(model, i)->op, "BatchNormalization") == 0)
            return true;
    return false;
}

/* A resumed run keeps its command line, on any number of ranks. */
static bool choose_batch_norm(const training *self, dia_error *error) {
    if (settings.batch_norm && !self->is_resumed && !has_batch_norm(self->model))
        return fail(error, "--batch-norm has no effect: the model has no BatchNorm, which exporters often fold away");
    if (keeps_statistics_local() && !self->is_resumed && !launch.ranks)
        return fail(error, "--batch-norm local has no effect without the ranks of diabolo-mpi");
    return !freezes_batch_norm() || dia_trainer_set_batch_norm(self->trainer, NULL, DIA_SWITCH_LEARN, error) == DIA_OK;
}

static bool apply_patterns(training *self, const char **patterns, bool freezes, dia_error *error) {
    const char *option = freezes ? "--freeze" : "--unfreeze";
    for (; patterns && *patterns; patterns++) {
        int64_t before = counts_of(self).learned;
        if (dia_trainer_freeze(self->trainer, *patterns, freezes, error) != DIA_OK)
            return fail_about(error, option);
        int64_t change = llabs(counts_of(self).learned - before);
        char *longer = format_text("%s; %s %s %s %" PRId64, self->patterns ? self->patterns : "", option, *patterns,
                                   freezes ? "keeps" : "adds", change);
        free(self->patterns);
        self->patterns = longer;
    }
    return true;
}

static bool apply_rates(const training *self, dia_error *error) {
    bool ok = true;
    for (const char **text = settings.rates; ok && text && *text; text++) {
        char *pattern;
        double rate = split_rate(*text, &pattern);
        size_t learning;
        ok = !pattern ||
             (dia_trainer_set_rate(self->trainer, pattern, rate, error) == DIA_OK &&
              dia_trainer_count_learning(self->trainer, pattern, &learning, error) == DIA_OK &&
              (learning || fail(error, "\"%s\" matches only what is frozen, so its rate has no effect", pattern)));
        free(pattern);
    }
    return ok || fail_about(error, "--lr");
}

/* The adapters' factors follow the model's variables. */
static size_t count_learning(const training *self, bool of_factors) {
    size_t first = dia_model_variable_count(self->model), count = 0;
    for (size_t i = 0; dia_trainer_variable(self->trainer, i); i++)
        count += (i >= first) == of_factors && dia_trainer_learns(self->trainer, i);
    return count;
}

static bool check_adapters(const training *self, dia_error *error) {
    return settings.lora == UNSET || count_learning(self, true) ||
           fail(error, "--lora %d has no effect: no weight that learns has more rows and columns than that",
                settings.lora);
}

bool make_trainer(training *self, dia_error *error) {
    dia_trainer_options options;
    dia_trainer_options_init(&options, sizeof options);
    options.loss = &self->data.loss;
    options.seed = (uint64_t)settings.seed;
    options.ranks = launch.ranks;
    options.ema = isnan(settings.ema) ? 0 : settings.ema;
    options.only = settings.only;
    options.only_count = count_words(settings.only);
    options.lora_rank = settings.lora == UNSET ? 0 : settings.lora;
    options.local_statistics = keeps_statistics_local();
    self->rule = optimizer_settings(self->model, steps_per_epoch(self), &self->looks_trained);
    const dia_optimizer_options *rule = &self->rule;
    if (rule->total_steps && rule->total_steps <= rule->warmup_steps && !self->is_resumed)
        return fail(error, "--schedule cosine has no effect: --warmup takes all %" PRId64 " steps", rule->total_steps);
    self->optimizer = dia_optimizer_new(&self->rule, error);
    self->trainer = self->optimizer ? dia_trainer_new(self->model, self->optimizer, &options, error) : NULL;
    return self->trainer && choose_batch_norm(self, error) && apply_patterns(self, settings.freeze, true, error) &&
           apply_patterns(self, settings.unfreeze, false, error) && apply_rates(self, error) &&
           check_adapters(self, error);
}

static void print_adapters(const training *self) {
    size_t adapted = (count_learning(self, true) + 1) / 2, others = count_learning(self, false);
    printf("LoRA of rank %d adapts %zu weight%s, and %zu other %s whole\n", settings.lora, adapted,
           adapted == 1 ? "" : "s", others, others == 1 ? "tensor learns" : "tensors learn");
}

static void print_parameters(const training *self) {
    dia_parameter_info counts = counts_of(self);
    if (self->has_added_head)
        printf("The model gives features, so a new head reads them\n");
    if (settings.lora != UNSET)
        print_adapters(self);
    print_line(
        stdout, "Training %" PRId64 " parameters (%" PRId64 " frozen, %" PRId64 " fixed, %" PRId64 " tensors untied)%s",
        counts.learned, counts.frozen, counts.fixed, counts.untied_tensors, self->patterns ? self->patterns : "");
    if (counts.statistics)
        printf("BatchNorm has %" PRId64 " stored statistics, which %s\n", counts.statistics,
               freezes_batch_norm()     ? "are kept"
               : settings.lora != UNSET ? "are kept unless --unfreeze names them"
                                        : "are fitted after each epoch unless frozen");
}

static void print_rule(const training *self) {
    const dia_optimizer_options *rule = &self->rule;
    printf("Objective %s, optimizer %s at %g", objective_text(self->data.loss.kind), optimizer_name(rule->kind),
           rule->learning_rate);
    if (isnan(settings.rate))
        printf(" (the weights look %s)", self->looks_trained ? "trained" : "fresh");
    if (rule->fresh_factor != 1)
        printf(" and fresh last layers at %g", rule->learning_rate * rule->fresh_factor);
    if (rule->weight_decay != 0)
        printf(", weight decay %g", rule->weight_decay);
    int64_t steps = steps_per_epoch(self) * settings.epochs;
    printf(", %" PRId64 " step%s in batches of %d", steps, steps == 1 ? "" : "s", settings.batch_size);
    if (settings.accumulate > 1)
        printf(", %d to a step", settings.accumulate);
    if (rule->warmup_steps)
        printf(", warming up over %" PRId64, rule->warmup_steps);
    puts(rule->total_steps ? ", with cosine decay" : "");
    for (const char **text = settings.rates; text && *text; text++) {
        char *pattern;
        double rate = split_rate(*text, &pattern);
        if (pattern)
            print_line(stdout, "%s learns at %g", pattern, rate);
        free(pattern);
    }
    if (settings.ema > 0)
        printf("The moving average of the weights, with a decay of %g, is scored and saved\n", settings.ema);
}

void print_plan(const training *self) {
    print_examples(&self->data);
    print_parameters(self);
    print_rule(self);
    if (dia_model_gpu(self->model))
        print_line(stdout, "The GPU is %s", dia_model_gpu(self->model)->name);
    int threads = common_model_options().threads;
    if (dia_ranks_count(launch.ranks) > 1)
        printf("%d ranks share each batch; rank 0 has %d thread%s\n", dia_ranks_count(launch.ranks), threads,
               threads == 1 ? "" : "s");
    if (dia_optimizer_steps(self->optimizer))
        printf("Resuming after step %" PRId64 "\n", dia_optimizer_steps(self->optimizer));
    fflush(stdout);
}
