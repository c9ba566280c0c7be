#include "train/settings.h"

#include "common/message.h"
#include "common/picture_options.h"
#include "common/text.h"
#include "train/objective.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

training_settings settings = {.rate = NAN,
                              .momentum = NAN,
                              .weight_decay = NAN,
                              .clip = NAN,
                              .noise = NAN,
                              .validation = NAN,
                              .ignored_label = UNSET,
                              .batch_size = UNSET,
                              .epochs = 10,
                              .classes = UNSET,
                              .lora = UNSET,
                              .warmup = UNSET,
                              .repeats = UNSET,
                              .patience = UNSET,
                              .accumulate = 1,
                              .ema = NAN,
                              .oversampling = NAN,
                              .checkpoint_every = UNSET,
                              .cache = UNSET,
                              .fresh_factor = NAN};

/* In MiB: what the program itself takes, with its libraries and threads; and the cache for volumes. */
enum { OWN_MEMORY = 16, VOLUME_CACHE = 1024 };

static const char *const optimizers[] = {[DIA_OPTIMIZER_SGD] = "sgd", "adam", "adamw"};
static const char *const degradations[] = {[DIA_DEGRADE_NOISE] = "noise", "downscale"};
static const char *const flips[] = {"none", "vertical", "horizontal", "both",
                                    "all"}; /* A bit for each axis, or all three. */
static const char *const schedules[] = {"constant", "cosine"};
static const char *const batch_norm_modes[] = {"batch", "frozen", "local"};

static int find_word(const char *const *words, size_t count, const char *word, int otherwise) {
    for (size_t i = 0; word && i < count; i++)
        if (words[i] && strcmp(words[i], word) == 0)
            return (int)i;
    return otherwise;
}
#define CHOICE(words, word, otherwise) find_word(words, COUNT_OF(words), word, otherwise)

static bool check_word(const char *option, const char *const *words, size_t count, const char *word, dia_error *error) {
    if (!word || find_word(words, count, word, -1) >= 0)
        return true;
    set_error(error, "%s must be", option);
    for (size_t i = !words[0]; i < count; i++)
        set_error(error, "%s%s %s", error->message, i + 1 == count ? " or" : i > !words[0] ? "," : "", words[i]);
    return fail(error, "%s, not \"%s\"", error->message, word);
}
#define CHECK_WORD(option, words, word) check_word(option, words, COUNT_OF(words), word, error)

/* "N" for all sides, "HEIGHTxWIDTH" or "DEPTHxHEIGHTxWIDTH". */
static bool parse_crop(dia_dataset_options *options) {
    int64_t sides[3];
    int count = 0;
    char *end = settings.crop;
    do {
        if ((sides[count] = strtoll(end + (count > 0), &end, 10)) < 1)
            return false;
    } while (++count < 3 && *end == 'x');
    options->crop_depth = count == 2 ? DIA_FREE : sides[0];
    options->crop[0] = sides[count == 3];
    options->crop[1] = sides[count - 1];
    return !*end;
}

double split_rate(const char *text, char **pattern) {
    const char *mark = strrchr(text, '='), *number = mark ? mark + 1 : text;
    *pattern = mark ? copy_text(text, (size_t)(mark - text)) : NULL;
    char *end;
    double rate = strtod(number, &end);
    return end > number && !*end && mark != text ? rate : NAN;
}

static bool read_rates(dia_error *error) {
    for (const char **text = settings.rates; text && *text; text++) {
        char *pattern;
        double rate = split_rate(*text, &pattern);
        settings.rate = pattern ? settings.rate : rate;
        free(pattern);
        if (!(rate >= 0) || isinf(rate))
            return fail(error, "--lr must be 0 or more, as X or PATTERN=X, not %s", *text);
    }
    return true;
}

/* Gives no weights if the text is not a list of numbers. */
static void parse_class_weights(dia_loss_options *loss) {
    float *weights = checked(calloc(strlen(settings.class_weights) + 1, sizeof *weights));
    loss->class_weights = weights;
    size_t count = 0;
    for (char *text = settings.class_weights, *end;; text = end + 1) {
        weights[count] = strtof(text, &end);
        if (end == text || !isfinite(weights[count]) || weights[count++] < 0 || (*end && *end != ','))
            return;
        if (!*end)
            break;
    }
    loss->class_weight_count = count;
}

static bool check_lists(dia_error *error) {
    if (settings.crop && !parse_crop(&(dia_dataset_options){0}))
        return fail(error, "--crop must be N, HEIGHTxWIDTH or DEPTHxHEIGHTxWIDTH, not \"%s\"", settings.crop);
    dia_loss_options loss = loss_settings(true);
    free((void *)loss.class_weights);
    return !settings.class_weights || loss.class_weight_count ||
           fail(error, "--class-weights must be numbers of 0 or more, such as 1,5, not \"%s\"", settings.class_weights);
}

static bool check_numbers(dia_error *error) {
    const struct {
        const char *option;
        double value, least;
    } numbers[] = {{"--batch-size", settings.batch_size, 1},
                   {"--epochs", settings.epochs, 1},
                   {"--classes", settings.classes, 1},
                   {"--lora", settings.lora, 1},
                   {"--repeat", settings.repeats, 1},
                   {"--checkpoint-every", settings.checkpoint_every, 1},
                   {"--warmup", settings.warmup, 0},
                   {"--cache", settings.cache, 0},
                   {"--patience", settings.patience, 1},
                   {"--accumulate", settings.accumulate, 1},
                   {"--oversample", settings.oversampling, 0},
                   {"--momentum", settings.momentum, 0},
                   {"--weight-decay", settings.weight_decay, 0},
                   {"--clip", settings.clip, 0},
                   {"--noise", settings.noise, 0},
                   {"--validation", settings.validation, 0}};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        if (numbers[i].value != UNSET && (numbers[i].value < numbers[i].least || isinf(numbers[i].value)))
            return fail(error, "%s must be %g or more, not %g", numbers[i].option, numbers[i].least, numbers[i].value);
    if (settings.ema < 0 || settings.ema >= 1)
        return fail(error, "--ema is a decay below 1, such as 0.999, not %g", settings.ema);
    return !(settings.validation >= 1) || fail(error, "--validation is a share below 1, not %g", settings.validation);
}

static bool check_combinations(dia_error *error) {
    const training_settings *s = &settings;
    const struct {
        bool is_wrong;
        const char *problem;
    } rules[] = {
        {!s->output, "-o must name the model to write"},
        {!s->inputs && !(s->degrade && s->targets), "--inputs must name a folder or a .npy file"},
        {(s->resume || s->checkpoint_every != UNSET) && !s->checkpoint,
         "--resume and --checkpoint-every need --checkpoint"},
        {!isnan(s->momentum) && CHOICE(optimizers, s->optimizer, DIA_OPTIMIZER_ADAM) != DIA_OPTIMIZER_SGD,
         "--momentum needs --optimizer sgd"},
        {!isnan(s->noise) && CHOICE(degradations, s->degrade, 0) != DIA_DEGRADE_NOISE, "--noise needs --degrade noise"},
        {s->validation_inputs && !isnan(s->validation), "--validation and --validation-inputs exclude each other"},
        {s->validation_targets && !s->validation_inputs, "--validation-targets needs --validation-inputs"},
        {s->lora != UNSET && s->batch_norm && !freezes_batch_norm() && !s->unfreeze && !s->only,
         "--batch-norm has no effect: --lora freezes the BatchNorms that --unfreeze does not name"},
        {s->lora != UNSET && s->reinitialises, "--lora adapts trained weights, which --reinit would throw away"},
        {s->target_suffix && (!*s->target_suffix || !s->inputs), "--target-suffix needs a text, and --inputs"},
        {s->flip && s->never_flips, "--flip and --no-flip exclude each other"},
        {asks_for_regression() && (s->class_weights || s->ignored_label != UNSET || s->mask_values),
         "--class-weights, --ignore-label and --mask-values need a loss for classes, such as cross-entropy"},
    };
    for (size_t i = 0; i < COUNT_OF(rules); i++)
        if (rules[i].is_wrong)
            return fail(error, "%s", rules[i].problem);
    return true;
}

bool check_settings(dia_error *error) {
    return CHECK_WORD("--optimizer", optimizers, settings.optimizer) &&
           CHECK_WORD("--degrade", degradations, settings.degrade) && CHECK_WORD("--flip", flips, settings.flip) &&
           CHECK_WORD("--schedule", schedules, settings.schedule) &&
           CHECK_WORD("--batch-norm", batch_norm_modes, settings.batch_norm) && read_rates(error) &&
           check_numbers(error) && check_lists(error) && check_combinations(error) &&
           read_picture_options(NULL, &(dia_image_options){0}, error);
}

void default_to_flips(const bool flip[2]) {
    if (!settings.flip && !settings.never_flips)
        settings.flip = (char *)flips[flip[0] + 2 * flip[1]];
}

bool asks_for_regression(void) {
    return stated_kind() && !dia_loss_has_classes(stated_kind());
}

bool asks_for_classes(void) {
    bool is_implied =
        settings.class_weights || settings.mask_values || settings.ignored_label != UNSET || settings.classes != UNSET;
    return stated_kind() ? !asks_for_regression() : is_implied;
}

dia_loss_options loss_settings(bool has_classes) {
    dia_loss_options loss;
    dia_loss_options_init(&loss, sizeof loss, has_classes ? DIA_LOSS_CROSS_ENTROPY : DIA_LOSS_MSE);
    loss.sum = objective();
    loss.has_ignored_label = settings.ignored_label != UNSET;
    loss.ignored_label = settings.ignored_label;
    if (settings.class_weights)
        parse_class_weights(&loss);
    return loss;
}

const char *optimizer_name(dia_optimizer_kind kind) {
    return optimizers[kind];
}

static double given_or(double value, double otherwise) {
    return isnan(value) ? otherwise : value;
}

dia_loop_options loop_settings(void) {
    dia_loop_options options;
    dia_loop_options_init(&options, sizeof options);
    options.epochs = settings.epochs;
    options.batch_size = settings.batch_size;
    options.accumulate = settings.accumulate;
    options.patience = settings.patience == UNSET ? options.patience : settings.patience;
    options.max_memory = (size_t)stated_max_memory();
    options.reserved_memory = (size_t)OWN_MEMORY << 20;
    options.has_checkpoints = settings.checkpoint != NULL;
    options.resume = true;
    return options;
}

dia_optimizer_options optimizer_settings(dia_model *model, int64_t steps_per_epoch, bool *looks_trained) {
    dia_optimizer_options options;
    dia_optimizer_options_init(&options, sizeof options, CHOICE(optimizers, settings.optimizer, DIA_OPTIMIZER_ADAM));
    *looks_trained = dia_loop_schedule(&options, isnan(settings.rate) ? model : NULL, settings.lora != UNSET,
                                       steps_per_epoch, CHOICE(schedules, settings.schedule, 0) ? settings.epochs : 0);
    options.fresh_factor = given_or(settings.fresh_factor, options.fresh_factor);
    options.learning_rate = given_or(settings.rate, options.learning_rate);
    options.momentum = given_or(settings.momentum, options.momentum);
    options.weight_decay = given_or(settings.weight_decay, options.weight_decay);
    options.clip_norm = given_or(settings.clip, options.clip_norm);
    options.warmup_steps = settings.warmup == UNSET ? options.warmup_steps : settings.warmup;
    return options;
}

bool freezes_batch_norm(void) {
    return CHOICE(batch_norm_modes, settings.batch_norm, 0) == 1;
}

bool keeps_statistics_local(void) {
    return CHOICE(batch_norm_modes, settings.batch_norm, 0) == 2;
}

/* A scan takes long to read, so more of them are kept. */
static size_t cache_bytes(dia_source_kind input, size_t usual) {
    size_t size = settings.cache != UNSET      ? (size_t)settings.cache << 20
                  : input == DIA_SOURCE_VOLUME ? (size_t)fmin(VOLUME_CACHE << 20, (double)dia_available_memory() / 4)
                                               : usual;
    size_t share = (size_t)stated_max_memory() / 8;
    return share && share < size ? share : size;
}

dia_dataset_options dataset_settings(dia_source_kind input, bool flips_by_default) {
    dia_dataset_options options;
    dia_dataset_options_init(&options, sizeof options);
    options.seed = (uint64_t)settings.seed;
    options.repeats = settings.repeats == UNSET ? DIA_FREE : settings.repeats;
    options.shuffle = !settings.keeps_order;
    options.noise = given_or(settings.noise, options.noise);
    options.degradation = CHOICE(degradations, settings.degrade, DIA_DEGRADE_NONE);
    options.cache_bytes = cache_bytes(input, options.cache_bytes);
    if (settings.crop)
        parse_crop(&options);
    int axes = CHOICE(flips, settings.flip, flips_by_default && !settings.never_flips ? 2 : 0);
    options.flip_depth = axes & 4;
    options.flip[0] = axes & 5;
    options.flip[1] = axes & 6;
    options.turns = settings.turns;
    options.rotation = settings.rotation;
    options.zoom = settings.zoom;
    options.brightness = settings.brightness;
    options.oversampling = given_or(settings.oversampling, settings.resumes_first_format ? 0 : DIA_FREE);
    options.normalises = settings.normalises;
    return options;
}
