/* The options of `train` and `recalibrate`, with their help. */

#include "common/model_rate.h"
#include "common/picture_options.h"
#include "train/settings.h"

#include <stdio.h>
#include <string.h>

static char loss_help[400];

__attribute__((constructor)) static void list_losses(void) {
    char *end = loss_help;
    for (dia_loss_kind kind = 1; dia_loss_name(kind); kind++)
        end += snprintf(end, sizeof loss_help - strlen(loss_help), "%s, ", dia_loss_name(kind));
    snprintf(end, sizeof loss_help - strlen(loss_help),
             "an .onnx file, or a sum such as 'dice+0.5*cross-entropy' (default: from the targets)");
}

struct poptOption recalibrate_options[] = {
    {"inputs", 0, POPT_ARG_ARGV, &settings.inputs, 0,
     "a folder of pictures, volumes, sounds or classes, or an array; once for each input", "[NAME=]DIR|NPY"},
    {"output", 'o', POPT_ARG_STRING, &settings.output, 0, "the model to write", "OUT.onnx"},
    {"batch-size", 0, POPT_ARG_INT, &settings.batch_size, 0,
     "over all ranks, under diabolo-mpi (default: 8, and 2 for volumes)", "N"},
    {"crop", 0, POPT_ARG_STRING, &settings.crop, 0,
     "the size that the model sees (default: its own, or up to 256, or 64 for volumes)", "N|HxW|DxHxW"},
    {"seed", 0, POPT_ARG_LONGLONG, &settings.seed, 0, "for all that is random (default: 0)", "N"},
    {"cache", 0, POPT_ARG_INT, &settings.cache, 0,
     "memory for decoded examples (default: 32, and up to 1024 for volumes)", "MIB"},
    {NULL, 0, POPT_ARG_INCLUDE_TABLE, model_rate_option},
    {NULL, 0, POPT_ARG_INCLUDE_TABLE, picture_options, 0, "Pictures (recorded in the model that is written):"},
    POPT_TABLEEND};

static struct poptOption example_options[] = {
    {"targets", 0, POPT_ARG_ARGV, &settings.targets, 0, "masks, pictures, volumes, sounds or an array; may be repeated",
     "[NAME=]DIR|NPY"},
    {"target-suffix", 0, POPT_ARG_STRING, &settings.target_suffix, 0,
     "what ends the targets' names, such as _mask; they may then lie among the inputs", "TEXT"},
    {"normalise", 0, POPT_ARG_NONE, &settings.normalises, 0,
     "scale the inputs by their own percentiles, and record that"},
    {"normalize", 0, POPT_ARG_NONE | POPT_ARGFLAG_DOC_HIDDEN, &settings.normalises},
    {"degrade", 0, POPT_ARG_STRING, &settings.degrade, 0, "make the inputs from clean pictures", "noise|downscale"},
    {"noise", 0, POPT_ARG_DOUBLE, &settings.noise, 0, "its deviation, in levels of 255 (default: 25)", "X"},
    {"mask-values", 0, POPT_ARG_STRING, &settings.mask_values, 0,
     "the class of each level or colour (default: from the masks)", "VALUE=CLASS,..."},
    {"flip", 0, POPT_ARG_STRING, &settings.flip, 0,
     "none (default), horizontal (default with --degrade), vertical, both, or all for volumes", "HOW"},
    {"no-flip", 0, POPT_ARG_NONE, &settings.never_flips, 0, "the same as --flip none"},
    {"turns", 0, POPT_ARG_NONE, &settings.turns, 0, "make quarter turns at random"},
    {"rotate", 0, POPT_ARG_DOUBLE, &settings.rotation, 0, "turn by up to this angle either way", "DEGREES"},
    {"zoom", 0, POPT_ARG_DOUBLE, &settings.zoom, 0, "enlarge or shrink by a factor of up to 1 + X", "X"},
    {"brightness", 0, POPT_ARG_DOUBLE, &settings.brightness, 0, "multiply by a factor from 1 - X to 1 + X", "X"},
    {"oversample", 0, POPT_ARG_DOUBLE, &settings.oversampling, 0,
     "the crops that are placed on an object (default: a third if a class is rare)", "SHARE"},
    {"no-shuffle", 0, POPT_ARG_NONE, &settings.keeps_order, 0, "take the examples in their order"},
    {"repeat", 0, POPT_ARG_INT, &settings.repeats, 0,
     "crops of each example in an epoch (default: 1, or enough to cover a volume or a sound)", "N"},
    {"validation", 0, POPT_ARG_DOUBLE, &settings.validation, 0,
     "to hold out (default: 0.1 of 20 files or more, or of 5 volumes)", "SHARE"},
    {"validation-inputs", 0, POPT_ARG_ARGV, &settings.validation_inputs, 0, "validate on these instead",
     "[NAME=]DIR|NPY"},
    {"validation-targets", 0, POPT_ARG_ARGV, &settings.validation_targets, 0, "and these", "[NAME=]DIR|NPY"},
    POPT_TABLEEND};

static struct poptOption learning_options[] = {
    {"epochs", 0, POPT_ARG_INT, &settings.epochs, 0, "(default: 10)", "N"},
    {"patience", 0, POPT_ARG_INT, &settings.patience, 0, "stop after N epochs without a better model", "N"},
    {"accumulate", 0, POPT_ARG_INT, &settings.accumulate, 0,
     "update after N batches, with their mean gradient (default: 1)", "N"},
    {"ema", 0, POPT_ARG_DOUBLE, &settings.ema, 0, "score and save a moving average of the weights", "DECAY"},
    {"loss", 0, POPT_ARG_STRING, &settings.loss, 0, loss_help, "NAME"},
    {"class-weights", 0, POPT_ARG_STRING, &settings.class_weights, 0, "one for each class", "W,..."},
    {"ignore-label", 0, POPT_ARG_LONGLONG, &settings.ignored_label, 0, "a label that does not count", "N"},
    {"optimizer", 0, POPT_ARG_STRING, &settings.optimizer, 0, "adam (default), adamw or sgd", "NAME"},
    {"lr", 0, POPT_ARG_ARGV, &settings.rates, 0,
     "the learning rate, or that of a pattern; may be repeated (default: 0.001, and less for Adam on trained weights)",
     "[PATTERN=]X"},
    {"momentum", 0, POPT_ARG_DOUBLE, &settings.momentum, 0, "for sgd (default: 0)", "X"},
    {"weight-decay", 0, POPT_ARG_DOUBLE, &settings.weight_decay, 0, "(default: 0, and 0.01 for adamw)", "X"},
    {"schedule", 0, POPT_ARG_STRING, &settings.schedule, 0, "constant (default) or cosine", "NAME"},
    {"warmup", 0, POPT_ARG_INT, &settings.warmup, 0,
     "raise the rate over this many steps (default: about an epoch for trained weights without --lr)", "N"},
    {"clip", 0, POPT_ARG_DOUBLE, &settings.clip, 0, "the gradients' largest norm (default: none)", "X"},
    {"only", 0, POPT_ARG_ARGV, &settings.only, 0,
     "the only variables, layers or module paths that learn; may be repeated", "PATTERN"},
    {"lora", 0, POPT_ARG_INT, &settings.lora, 0, "learn low-rank changes of the weights, which are merged on saving",
     "RANK"},
    {"freeze", 0, POPT_ARG_ARGV, &settings.freeze, 0, "variables, layers or module paths to keep; may be repeated",
     "PATTERN"},
    {"unfreeze", 0, POPT_ARG_ARGV, &settings.unfreeze, 0,
     "those that learn despite --freeze, or fixed constants to learn", "PATTERN"},
    {"batch-norm", 0, POPT_ARG_STRING, &settings.batch_norm, 0,
     "batch (default), frozen for the stored statistics, or local for each rank's own", "HOW"},
    {"reinit", 0, POPT_ARG_NONE, &settings.reinitialises, 0, "start from fresh weights"},
    {"classes", 0, POPT_ARG_INT, &settings.classes, 0, "give the model a fresh head for N classes", "N"},
    POPT_TABLEEND};

static struct poptOption checkpoint_options[] = {
    {"checkpoint", 0, POPT_ARG_STRING, &settings.checkpoint, 0, "a folder for the state of training", "DIR"},
    {"checkpoint-every", 0, POPT_ARG_INT, &settings.checkpoint_every, 0, "steps (default: each epoch, and each minute)",
     "N"},
    {"resume", 0, POPT_ARG_NONE, &settings.resume, 0, "go on from the checkpoint, if there is one"},
    POPT_TABLEEND};

struct poptOption train_options[] = {{NULL, 0, POPT_ARG_INCLUDE_TABLE, recalibrate_options},
                                     {NULL, 0, POPT_ARG_INCLUDE_TABLE, example_options, 0, "Data:"},
                                     {NULL, 0, POPT_ARG_INCLUDE_TABLE, learning_options, 0, "Learning:"},
                                     {NULL, 0, POPT_ARG_INCLUDE_TABLE, checkpoint_options, 0, "Checkpoints:"},
                                     POPT_TABLEEND};
