#include "train/examples.h"

#include "common/message.h"
#include "common/picture_options.h"
#include "common/ports.h"
#include "common/progress.h"
#include "common/rank_checks.h"
#include "common/ranks.h"
#include "train/first_examples.h"
#include "train/objective.h"
#include "train/sample_rates.h"
#include "train/settings.h"
#include "train/slices.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const char **assign(ports side, const char **arguments, dia_error *error) {
    return assign_to_ports(side, arguments, count_words(arguments), exists, error);
}

/* Adds a feed for each port that has a place, and for each input whether it has or not. */
static bool open_feeds(examples *self, ports side, const char **arguments, const char **validation, dia_error *error) {
    const char **places = assign(side, arguments, error), **held_out = places ? assign(side, validation, error) : NULL;
    bool ok = held_out != NULL;
    for (size_t i = 0; ok && i < side.count; i++) {
        const dia_tensor_info *port = side.at(side.model, i);
        if (!places[i] && self->feed_count < self->input_count)
            ok = fail(error, "--inputs gives nothing for input \"%s\"", port->name);
        else if (settings.validation_inputs && !places[i] != !held_out[i])
            ok = fail(error, "%s \"%s\" has examples for only one of training and validation", side.noun, port->name);
        if (!ok || !places[i])
            continue;
        feed *added = &self->feeds[self->feed_count++];
        added->port = port;
        ok = open_example_set(places[i], &added->sets[0], error) &&
             (!held_out[i] || open_example_set(held_out[i], &added->sets[1], error));
    }
    free(places);
    free(held_out);
    return ok;
}

/* Without --targets, the first output learns the names of the inputs' folders, or the inputs before they are degraded.
 */
static bool imply_target(examples *self, const dia_model *model, dia_error *error) {
    feed *lead = self->feeds, *target = &self->feeds[self->feed_count++];
    *target = (feed){dia_model_output(model, 0), settings.degrade ? DIA_SOURCE_PICTURE : DIA_SOURCE_TENSOR};
    if (!target->port)
        return fail(error, "the model has no output");
    if (settings.validation_targets && !settings.resumes_first_format &&
        (settings.validation_targets[1] ||
         !is_same_file(settings.validation_targets[0], settings.validation_inputs[0])))
        return fail(error, "--validation-targets needs --targets: here the inputs give their own");
    if (settings.degrade)
        return true;
    if (!lead->sets[0].labels)
        return fail(error, "%s holds no folders of classes, so training needs --targets, --target-suffix or --degrade",
                    lead->sets[0].place);
    target->same_as = lead;
    return !lead->sets[1].count || adopt_classes(&lead->sets[1], &lead->sets[0], error);
}

/* Whether --targets only repeats --inputs, which for folders of classes or degrading says nothing new. */
static bool are_targets_implied(const examples *self) {
    if (settings.target_suffix)
        return false;
    if (!settings.targets || !settings.inputs)
        return true;
    const example_set *lead = &self->feeds->sets[0];
    return (lead->labels || settings.degrade) && !settings.targets[1] && is_same_file(settings.targets[0], lead->place);
}

/* With --target-suffix, the first output's files lie among the first input's unless --targets says otherwise. */
static bool open_targets(examples *self, const dia_model *model, dia_error *error) {
    if (are_targets_implied(self))
        return imply_target(self, model, error);
    const example_set *lead = self->feeds->sets;
    const char *places[] = {lead[0].place, NULL}, *held_out[] = {lead[1].place, NULL};
    bool has_suffix = settings.target_suffix != NULL;
    if (!open_feeds(self, outputs_of(model), settings.targets ? settings.targets : places,
                    settings.validation_targets || !has_suffix ? settings.validation_targets : held_out, error))
        return false;
    for (size_t i = 0; has_suffix && i < self->feed_count; i++)
        for (example_set *each = self->feeds[i].sets; each < self->feeds[i].sets + 2 && each->count; each++)
            if ((i >= self->input_count || each->files.count) &&
                !filter_by_suffix(each, settings.target_suffix, i >= self->input_count, error))
                return false;
    return true;
}

/* Pictures lead if any input has them. */
static dia_source_kind leading_kind(const examples *self) {
    for (size_t i = 0; i < self->input_count; i++)
        if (self->feeds[i].kind == DIA_SOURCE_PICTURE)
            return DIA_SOURCE_PICTURE;
    return self->feeds->kind;
}

static bool are_paired_by_name(const example_set *lead, const example_set *other) {
    return lead->files.count && other->files.count && !lead->is_one_file && !other->is_one_file;
}

/* Files are paired before they are cut into slices, and all else by its number of examples. A class of a whole stack
 * need not show in each slice, so folders of classes are not cut. */
static bool pair_examples(examples *self, int split, dia_error *error) {
    const dia_tensor_info *input = self->feeds->port;
    example_set *lead = &self->feeds->sets[split];
    for (size_t i = 1; i < self->feed_count; i++) {
        const example_set *other = &self->feeds[i].sets[split];
        if (are_paired_by_name(lead, other) && !check_paired(lead, other, error))
            return false;
    }
    bool cuts = input->rank == 4 && !lead->labels;
    if (cuts && !cut_stacks(lead, input, error))
        return false;
    for (size_t i = 1; i < self->feed_count; i++) {
        example_set *other = &self->feeds[i].sets[split];
        if (lead->slices && other->files.count == lead->files.count)
            cut_like(other, lead);
        else if (cuts && other->is_one_file && lead->count > 1 && !cut_stacks(other, input, error))
            return false;
        if (other->count && !are_paired_by_name(lead, other) && !check_paired(lead, other, error))
            return false;
    }
    return true;
}

static bool examine(examples *self, dia_error *error) {
    if (!pair_examples(self, 0, error) || !pair_examples(self, 1, error))
        return false;
    for (feed *each = self->feeds; each < self->feeds + self->feed_count; each++) {
        bool is_input = each < self->feeds + self->input_count;
        if (each->sets[0].count &&
            !(is_input ? examine_input(each, error) : examine_target(each, leading_kind(self), error)))
            return false;
    }
    return true;
}

static bool choose_split(examples *self, bool has_targets, dia_error *error) {
    const example_set *sets = self->feeds->sets;
    double count = (double)sets[0].count, share = settings.validation;
    bool has_classes = self->feeds[self->feed_count - 1].same_as && !settings.resumes_first_format;
    int64_t usual = dia_choose_validation_count(sets[0].files.count ? (int64_t)count : 0, leading_kind(self),
                                                has_classes ? sets[0].classes.count : 0);
    double held_out = !has_targets   ? count
                      : isnan(share) ? (double)usual
                      : share > 0    ? fmax(round(share * count), 1)
                                     : 0;
    bool holds_slices = has_targets && sets[0].slices && !sets[1].count;
    held_out = holds_slices ? (double)count_held_slices(sets, (size_t)held_out) : held_out;
    self->options.hold_out_last = sets[1].count > 0 || holds_slices;
    self->options.validation_count = sets[1].count ? (int64_t)sets[1].count : (int64_t)held_out;
    return !has_targets || held_out < count ||
           fail(error, "--validation %g leaves none of the %.0f examples to train on", share, count);
}

static bool check_class_count(const examples *self, dia_error *error) {
    const example_set *lead = &self->feeds->sets[0];
    size_t folders = lead->classes.count;
    bool fits = (size_t)settings.classes == folders || (settings.classes == 1 && folders == 2);
    return !self->feeds[self->feed_count - 1].same_as || settings.classes == UNSET || fits ||
           settings.resumes_first_format ||
           fail(error, "--classes is %d, and %s holds %zu folder%s of classes", settings.classes, lead->place, folders,
                folders == 1 ? "" : "s");
}

bool find_examples(examples *self, const dia_model *model, bool has_targets, dia_error *error) {
    self->input_count = dia_model_input_count(model);
    self->feeds = checked(calloc(self->input_count + dia_model_output_count(model) + 1, sizeof *self->feeds));
    const char **inputs = settings.inputs ? settings.inputs : settings.targets;
    if (!open_feeds(self, inputs_of(model), inputs, settings.validation_inputs, error))
        return false;
    if (has_targets && !open_targets(self, model, error))
        return false;
    self->loss = loss_settings(has_targets && (asks_for_classes() || self->feeds[self->feed_count - 1].same_as));
    if (!examine(self, error))
        return false;
    self->options = dataset_settings(self->feeds->sets->slices ? DIA_SOURCE_VOLUME : leading_kind(self),
                                     settings.degrade && are_targets_implied(self));
    self->options.mask_values = settings.mask_values;
    self->options.finds_masks = !stated_kind();
    self->options.has_fresh_classes = settings.classes != UNSET;
    return check_class_count(self, error) && choose_split(self, has_targets, error);
}

static bool check_same_set(const example_set *from, dia_error *error) {
    if (from->files.count && !from->is_one_file)
        return check_same_files(from->place, &from->files, SAME_NAMES | SAME_CONTENT, error);
    return !from->count || check_same_files(from->place, &(listing){(char **)&from->place, 1}, SAME_CONTENT, error);
}

static bool check_same_feed(const feed *each, dia_error *error) {
    const char *forms[2];
    for (int split = 0; split < 2; split++)
        forms[split] = each->sets[split].files.count ? "a folder" : each->sets[split].count ? "an array" : "none";
    char *text = format_text("%s for \"%s\"%s%s", forms[0], each->port->name, each->sets[1].count ? " with " : "",
                             each->sets[1].count ? forms[1] : "");
    bool ok = check_same_text("a source", text, error);
    free(text);
    return ok && check_same_set(&each->sets[0], error) && check_same_set(&each->sets[1], error);
}

static bool check_same_examples(const examples *self, dia_error *error) {
    char count[24];
    snprintf(count, sizeof count, "%zu", self->feed_count - self->input_count);
    bool ok = check_same_text("the number of targets", count, error);
    for (size_t i = 0; ok && i < self->feed_count; i++)
        ok = check_same_feed(&self->feeds[i], error);
    return ok;
}

static bool check_picture_use(const examples *self, dia_error *error) {
    dia_image_options given;
    if (settings.crop && read_picture_options(NULL, &given, error) && given.input_size[0] != DIA_FREE)
        return fail(error, "--size and --crop exclude each other");
    picture_use use = {.trains = true};
    for (size_t i = 0; i < self->feed_count; i++)
        *(i < self->input_count ? &use.reads : &use.draws) |=
            self->feeds[i].kind != DIA_SOURCE_TENSOR && self->feeds[i].kind != DIA_SOURCE_SOUND;
    use.draws |= use.reads && self->feed_count == self->input_count; /* The options are only recorded. */
    return check_picture_options(use, error);
}

static bool make_dataset(examples *self, dia_model *model, const listing *names, dia_error *error) {
    dia_image_options image;
    if (!read_picture_options(model, &image, error))
        return false;
    /* `run` does not resize the slices of a scan. */
    const dia_tensor_info *input = self->feeds->port;
    if (self->feeds->sets->has_scans && image.fit == DIA_FIT_AUTO && input->shape[2] != DIA_FREE && !settings.crop)
        image.fit = DIA_FIT_TILE;
    dia_dataset_options options = self->options;
    options.image = &image;
    options.loss = &self->loss;
    options.ranks = launch.ranks;
    options.class_names = (const char *const *)names->paths;
    options.class_name_count = names->count;
    if (settings.resumes_first_format)
        sample_as_at_first(self, &options, &image);
    else if (!check_picture_use(self, error))
        return false;
    const example_set *sets = self->feeds->sets;
    self->dataset = dia_dataset_new(model, (int64_t)(sets[0].count + sets[1].count), &options, error);
    bool ok = self->dataset != NULL;
    for (size_t i = 0; ok && i < self->feed_count; i++) {
        dia_source source = source_of(&self->feeds[i]);
        ok = (i < self->input_count ? dia_dataset_add_input : dia_dataset_add_target)(
                 self->dataset, self->feeds[i].port->name, &source, error) == DIA_OK;
    }
    return ok;
}

bool prepare_examples(examples *self, dia_model *model, dia_error *error) {
    bool has_names = self->feeds[self->feed_count - 1].same_as != NULL;
    listing names = has_names ? class_names_of(&self->feeds->sets[0]) : (listing){0};
    bool ok =
        check_same_examples(self, error) &&
        ranks_agree(settings.resumes_first_format || settle_sample_rates(self->feeds, self->feed_count, model, error),
                    error) &&
        ranks_agree(make_dataset(self, model, &names, error), error);
    if (ok) {
        progress bar = progress_start(1);
        snprintf(bar.note, sizeof bar.note, "checking the examples");
        ok = dia_dataset_prepare(self->dataset, progress_report, &bar, error) == DIA_OK;
        progress_clear(&bar);
    }
    if (ok) {
        self->info = dia_dataset_describe(self->dataset);
        self->loss = *self->info->loss;
        settings.batch_size = settings.batch_size == UNSET ? (int)self->info->batch_size : settings.batch_size;
    }
    ok = ok && (!settings.resumes_first_format || ranks_agree(record_as_at_first(self, model, &names, error), error));
    listing_free(&names);
    return ok;
}

bool record_examples(const examples *self, dia_error *error) {
    return ranks_agree(dia_dataset_record(self->dataset, error) == DIA_OK, error);
}

void examples_free(examples *self) {
    dia_dataset_free(self->dataset);
    for (size_t i = 0; i < self->feed_count; i++)
        for (int split = 0; split < 2; split++)
            example_set_free(&self->feeds[i].sets[split]);
    free(self->feeds);
    free((void *)self->loss.class_weights);
}
