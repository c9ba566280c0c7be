/* What the data set assumed, for the person who can tell whether that is right. */

#include "common/message.h"
#include "os/os.h"
#include "train/examples.h"

#include <inttypes.h>
#include <stdlib.h>

static const char *framing_of(const examples *self) {
    dia_image_options rules;
    bool is_padded =
        dia_dataset_read_image_options(self->dataset, &rules, sizeof rules, NULL) == DIA_OK && rules.fit == DIA_FIT_PAD;
    return self->info->is_cropped ? "cropped" : is_padded ? "padded" : "resized";
}

static void print_window(const examples *self) {
    static const char *const flips[] = {"not flipped", "flipped top to bottom at random",
                                        "flipped left to right at random", "flipped both ways at random"};
    const dia_dataset_options *options = &self->options;
    const dia_dataset_info *info = self->info;
    printf(", %s%s to ", framing_of(self), info->is_padded ? " or padded" : "");
    if (info->depth)
        printf("%" PRId64 "x", info->depth);
    if (info->window_rank > 1)
        printf("%" PRId64 "x", info->window[0]);
    printf("%" PRId64, info->window[1]);
    if (info->window_rank > 1)
        printf(", %s", options->flip_depth && info->depth ? "flipped along each axis at random"
                                                          : flips[options->flip[0] + 2 * options->flip[1]]);
}

static void print_sampling(const examples *self) {
    const dia_dataset_options *options = &self->options;
    const dia_dataset_info *info = self->info;
    int64_t count = info->samples[DIA_SPLIT_TRAINING] / info->repeats;
    printf("%" PRId64 " %s%s", count, self->feeds->sets->slices ? "slice" : "example", count == 1 ? "" : "s");
    if (options->validation_count)
        printf(" (%" PRId64 " more %s held out)", options->validation_count,
               options->validation_count == 1 ? "is" : "are");
    else
        printf(" (none are held out)");
    if (info->window_rank)
        print_window(self);
    printf("\n");
    if (info->repeats > 1 && options->repeats == DIA_FREE)
        printf("An epoch takes %" PRId64 " crops of each\n", info->repeats);
    if (info->oversampling > 0)
        printf("%.0f%% of the crops are placed on a class other than the commonest\n", 100 * info->oversampling);
}

/* One number, or one for each channel. */
static void print_numbers(const double first[4], const double *more, int count) {
    if (!count)
        count = first[3] != first[2] ? 4 : first[2] != first[0] || first[1] != first[0] ? 3 : 1;
    for (int c = 0; c < count; c++)
        printf("%s%.7g", c ? "," : "", c < 4 ? first[c] : more[c - 4]);
}

static void print_normalisation(const examples *self) {
    dia_image_options rules;
    if (dia_dataset_read_image_options(self->dataset, &rules, sizeof rules, NULL) != DIA_OK)
        return;
    printf("%s are normalised by subtracting ", rules.denormalize ? "Inputs and targets" : "Inputs");
    print_numbers(rules.mean, rules.more_mean, rules.mean_count);
    printf(" and dividing by ");
    print_numbers(rules.std, rules.more_std, rules.std_count);
    printf("\n");
}

static void print_shares(const dia_target_info *target, const char *unit) {
    memory_stream memory;
    FILE *line = open_memory(&memory);
    double rest = 1;
    int64_t absent = 0;
    for (int64_t c = 0, shown = 0; c < target->classes; c++) {
        rest -= target->shares[c];
        absent += target->shares[c] == 0;
        if (target->shares[c] == 0)
            continue;
        fprintf(line, "%s%" PRId64, shown++ ? ", " : "", c);
        if (target->class_names)
            fprintf(line, " \"%s\"", target->class_names[c]);
        fprintf(line, target->shares[c] < 0.001 ? " %.2g%%" : " %.1f%%", 100 * target->shares[c]);
    }
    if (rest > 1e-9)
        fprintf(line, ", ignored %.1f%%", 100 * rest);
    if (absent)
        fprintf(line, "; %" PRId64 " of the %" PRId64 " classes %s no examples", absent, target->classes,
                absent == 1 ? "has" : "have");
    char *text = close_memory(&memory);
    make_printable(text);
    printf("Classes, with their shares of the %s: %s\n", unit, text);
    free(text);
}

void print_examples(const examples *self) {
    print_sampling(self);
    if (self->options.normalises)
        print_normalisation(self);
    const dia_target_info *target;
    for (size_t i = 0; (target = dia_dataset_describe_target(self->dataset, i)); i++) {
        bool is_picture = self->feeds[self->input_count + i].kind == DIA_SOURCE_PICTURE;
        const char *kind = target->mask_values ? "masks"
                           : target->classes   ? "labels"
                           : is_picture        ? "pictures"
                                               : "values";
        char *name = format_text("%s", target->name);
        make_printable(name);
        printf("Output \"%s\" learns from %s", name, kind);
        if (target->mask_values)
            printf(", read as %s%s", target->mask_values, target->is_blended ? " with blends between" : "");
        printf("\n");
        free(name);
        if (target->is_numbered)
            printf("The names of the folders are taken for the numbers of classes\n");
        if (target->classes)
            print_shares(target, target->mask_values ? "pixels" : "labels");
        if (!i && self->info->metric == DIA_METRIC_IOU && self->info->classes <= 2)
            printf("The score is the IoU of class %s\n", self->info->scored_class ? "1" : "0, which is the rarer");
    }
}
