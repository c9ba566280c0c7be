#include "common/command.h"
#include "common/output.h"
#include "common/picture_options.h"
#include "common/progress.h"
#include "common/rank_checks.h"
#include "common/ranks.h"
#include "train/examples.h"
#include "train/settings.h"

#include <inttypes.h>
#include <stdlib.h>

static bool has_statistics(const dia_model *model, const char *path, dia_error *error) {
    for (size_t i = 0; i < dia_model_variable_count(model); i++)
        if (dia_model_variable(model, i)->role == DIA_ROLE_STATISTIC)
            return true;
    return fail(error, "%s has no BatchNorm statistics to recalibrate: its exporter may have folded them away", path);
}

/* The batches are as equal as can be, since each normalises what the later layers see. */
static bool observe(dia_trainer *trainer, const examples *data, dia_error *error) {
    int64_t samples = data->info->samples[DIA_SPLIT_VALIDATION];
    progress bar = progress_start(1);
    bool ok = true;
    for (int64_t left = (samples - 1) / settings.batch_size + 1, first = 0; ok && left > 0; left--) {
        int64_t count = (samples - first) / left, start, own = dia_ranks_share(launch.ranks, count, &start);
        const dia_batch *batch = dia_dataset_batch(data->dataset, DIA_SPLIT_VALIDATION, 0, first + start, own, error);
        ok = ranks_agree(batch != NULL, error) &&
             dia_trainer_observe(trainer, batch->inputs, batch->input_count, error) == DIA_OK;
        first += count;
        progress_report(&bar, (size_t)first, (size_t)samples);
    }
    progress_clear(&bar);
    return ok;
}

static dia_trainer *make_trainer(dia_model *model, dia_error *error) {
    dia_trainer_options options;
    dia_trainer_options_init(&options, sizeof options);
    options.ranks = launch.ranks;
    options.max_memory = stated_max_memory() ? (size_t)stated_max_memory() : options.max_memory;
    return dia_trainer_new(model, NULL, &options, error);
}

static int execute(int count, const char **operands) {
    (void)count;
    dia_error error;
    if (!ranks_agree(check_settings(&error), &error))
        return report_usage(&recalibrate_command, error.message);
    examples data = {0};
    dia_model *model = load_model(operands[0], &error);
    bool ok = ranks_agree(model != NULL, &error) && check_same_model(model, &error) &&
              ranks_agree(has_statistics(model, operands[0], &error) &&
                              (!is_root() || check_writable(settings.output, &error)) &&
                              find_examples(&data, model, false, &error),
                          &error) &&
              prepare_examples(&data, model, &error) && record_examples(&data, &error);
    dia_trainer *trainer = ok ? make_trainer(model, &error) : NULL;
    ok = ok && ranks_agree(trainer != NULL, &error) && observe(trainer, &data, &error) &&
         (!is_root() || (dia_trainer_recalibrate(trainer, &error) == DIA_OK &&
                         dia_model_save(model, settings.output, &error) == DIA_OK));
    if (ok)
        print_line(stdout, "Wrote %s, with the statistics of %" PRId64 " examples", settings.output,
                   data.options.validation_count);
    dia_trainer_free(trainer);
    examples_free(&data);
    dia_model_free(model);
    return ok ? EXIT_SUCCESS : report(&error);
}

const command recalibrate_command = {
    .name = "recalibrate",
    .summary = "Recompute a model's BatchNorm statistics from unlabelled inputs",
    .operands = "MODEL --inputs DIR|NPY -o OUT.onnx",
    .examples = "  diabolo recalibrate unet.onnx --inputs new-scanner/ -o recalibrated.onnx\n",
    .least_operands = 1,
    .most_operands = 1,
    .options = recalibrate_options,
    .execute = execute,
    .is_shared = true,
};
