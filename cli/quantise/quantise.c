#include "common/command.h"
#include "common/files.h"
#include "common/model_rate.h"
#include "common/output.h"
#include "common/picture_options.h"
#include "common/ports.h"
#include "common/progress.h"
#include "common/table.h"
#include "quantise/inputs.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Below this many decibels, an error of a tenth, the user should look at the results. */
static const double DOUBTFUL_SNR = 20;
static const double USUAL_SIZE = 0.4;
enum { FEW_SAMPLES = 16 };

static struct {
    const char **inputs, **keep_float;
    char *output;
    int epochs;
    double min_snr;
} given = {.min_snr = -INFINITY};

static bool check_options(dia_error *error) {
    if (!given.inputs || !given.output)
        return fail(error, "quantise needs %s", given.inputs ? "-o and a file to write" : "--inputs and examples");
    dia_model_options common = common_model_options();
    bool is_on_gpu = strcmp(common.backend, "gpu") == 0 || strcmp(common.backend, "gl") == 0;
    if (is_on_gpu || strcmp(common.precision, "fast") == 0)
        return fail(error, "--%s %s cannot take effect: quantising is exact, and on the CPU",
                    is_on_gpu ? "backend" : "precision", is_on_gpu ? common.backend : common.precision);
    if (given.epochs < 0)
        return fail(error, "--epochs must be at least 0, not %d", given.epochs);
    if (isnan(given.min_snr) || given.min_snr == INFINITY)
        return fail(error, "--min-snr must be a number of decibels");
    return read_picture_options(NULL, &(dia_image_options){0}, error) && apply_model_rate(NULL, error);
}

static void print_use(const char *verb, int64_t examples, int64_t samples, const char *rest) {
    char parts[48] = "";
    if (samples != examples)
        snprintf(parts, sizeof parts, " (%" PRId64 " parts)", samples);
    print_line(stdout, "%s on %" PRId64 " example%s%s%s", verb, examples, examples == 1 ? "" : "s", parts, rest);
}

static void print_layers(const dia_quantised *result) {
    table floats = {"llrlr"};
    size_t integers = 0;
    double work = 0;
    for (size_t i = 0; i < result->layer_count; i++) {
        integers += result->layers[i]->is_integer;
        work += result->layers[i]->is_integer ? result->layers[i]->work : 0;
    }
    print_line(stdout, "%zu of %zu layers run in int8, with %.0f%% of the work", integers, result->layer_count,
               100 * work);
    if (integers == result->layer_count)
        return;
    table_add_headings(&floats, "Kept in float\tOperator\tWork\tWeights\tSNR if quantised");
    for (size_t i = 0; i < result->layer_count; i++) {
        const dia_quantised_layer *layer = result->layers[i];
        if (layer->is_integer)
            continue;
        table_add(&floats, "%s", layer->name);
        table_add(&floats, "%s", layer->op);
        table_add(&floats, "%.1f%%", 100 * layer->work);
        table_add(&floats, "%s", dia_dtype_name(layer->weight_type));
        table_add(&floats, isnan(layer->snr) ? "-" : "%.1f dB", layer->snr);
    }
    table_print(&floats);
}

static void print_outputs(const dia_quantised *result) {
    print_use("Compared with the float model", result->held_out_examples, result->held_out_samples,
              " that it did not calibrate on");
    table outputs = {given.epochs ? "lrrrrr" : "lrrrr"};
    table_add_headings(&outputs, given.epochs ? "Output\tSNR untuned\tSNR" : "Output\tSNR");
    table_add_headings(&outputs, "Largest error\tLargest value\tSame class");
    for (size_t i = 0; i < result->output_count; i++) {
        const dia_quantised_output *output = result->outputs[i];
        table_add(&outputs, "%s", output->name);
        if (given.epochs)
            table_add(&outputs, "%.2f dB", output->untuned_snr);
        table_add(&outputs, "%.2f dB", output->snr);
        table_add(&outputs, "%.3g", output->largest_error);
        table_add(&outputs, "%.3g", output->largest_value);
        table_add(&outputs, isnan(output->agreement) ? "-" : "%.1f%%", 100 * output->agreement);
    }
    table_print(&outputs);
    if (result->best_epoch)
        print_line(stdout, "The weights are those of epoch %" PRId64 " of %d", result->best_epoch, given.epochs);
    else if (given.epochs)
        print_line(stdout, "No epoch came nearer to the float model, so the weights are not tuned");
}

static void print_doubts(const dia_quantised *result) {
    for (size_t i = 0; i < result->output_count; i++) {
        const dia_quantised_output *output = result->outputs[i];
        if (output->reshaped)
            print_line(stderr,
                       "diabolo: warning: output \"%s\" has another shape than the float model's in %" PRId64
                       " of %" PRId64 " runs",
                       output->name, output->reshaped, result->held_out_samples);
        else if (output->snr < given.min_snr)
            print_line(stderr, "diabolo: warning: output \"%s\" falls short of --min-snr on the held-out examples",
                       output->name);
        else if (output->snr < DOUBTFUL_SNR)
            print_line(stderr,
                       "diabolo: warning: output \"%s\" is far from the float model's: check that the inputs are "
                       "scaled as the model expects, give more of them, or ask for --min-snr",
                       output->name);
    }
    if (result->calibration_samples < FEW_SAMPLES)
        print_line(stderr, "diabolo: warning: so few examples may not cover the values that later inputs give");
}

static void print_result(const dia_quantised *result) {
    char rest[48];
    snprintf(rest, sizeof rest, ", of %" PRId64 " given", result->examples);
    print_use("Calibrated", result->calibration_examples, result->calibration_samples, rest);
    print_layers(result);
    print_outputs(result);
    int64_t size = dia_tensor_count(result->file);
    print_line(stdout, "Wrote %s: %" PRId64 " bytes, %.1f%% of the float model's %" PRId64, given.output, size,
               100 * (double)size / (double)result->float_bytes, result->float_bytes);
    if ((double)size > USUAL_SIZE * (double)result->float_bytes)
        print_line(stdout, "Only weights shrink, to a byte each: nodes, scales and what stays in float take the rest");
    fflush(stdout);
    print_doubts(result);
}

static dia_quantised *quantise(dia_calibration *calibration, dia_error *error) {
    progress bar = progress_start(1);
    dia_quantise_options options;
    dia_quantise_options_init(&options, sizeof options);
    options.epochs = given.epochs;
    options.min_snr = given.min_snr;
    options.keep_float = given.keep_float;
    options.keep_float_count = count_words(given.keep_float);
    options.on_progress = progress_report;
    options.progress_user = &bar;
    dia_quantised *result = dia_quantise(calibration, &options, error);
    progress_clear(&bar);
    return result;
}

static int execute(int count, const char **operands) {
    (void)count;
    dia_error error;
    if (!check_options(&error))
        return report_usage(&quantise_command, error.message);
    dia_image_options image;
    dia_model *model = load_model(operands[0], &error);
    bool ok = model && apply_model_rate(model, &error) && read_picture_options(model, &image, &error) &&
              check_writable(given.output, &error) &&
              (!is_same_file(operands[0], given.output) ||
               fail(&error, "-o would replace the float model %s: name another file", operands[0]));
    dia_calibration *calibration = ok ? dia_calibration_new(model, &image, &error) : NULL;
    ok = calibration && add_examples(calibration, model, given.inputs, given.output, &error);
    dia_quantised *result = ok ? quantise(calibration, &error) : NULL;
    ok = result && write_whole(given.output, result->file->data, dia_tensor_bytes(result->file), &error);
    if (ok)
        print_result(result);
    dia_quantised_free(result);
    dia_calibration_free(calibration);
    dia_model_free(model);
    return ok ? EXIT_SUCCESS : report(&error);
}

static struct poptOption options[] = {
    {"inputs", 0, POPT_ARG_ARGV, &given.inputs, 0, "a folder of examples, or an array of them; once for each input",
     "[NAME=]DIR|NPY"},
    {"output", 'o', POPT_ARG_STRING, &given.output, 0, "the ONNX file to write", "FILE"},
    {"epochs", 0, POPT_ARG_INT, &given.epochs, 0, "then tune the weights to follow the float model (default: 0)", "N"},
    {"min-snr", 0, POPT_ARG_DOUBLE, &given.min_snr, 0,
     "keep layers in float until the outputs are this near (default: weigh error against speed)", "DB"},
    {"keep-float", 0, POPT_ARG_ARGV, &given.keep_float, 0, "layers not to quantise, as a glob; may be repeated",
     "PATTERN"},
    {NULL, 0, POPT_ARG_INCLUDE_TABLE, model_rate_option},
    {NULL, 0, POPT_ARG_INCLUDE_TABLE, picture_options, 0, "Pictures (a model's metadata may set other defaults):"},
    POPT_TABLEEND};

const command quantise_command = {
    .name = "quantise",
    .other_name = "quantize",
    .summary = "Make a smaller and faster int8 model, calibrated on your own inputs",
    .operands = "MODEL --inputs DIR|NPY -o OUT.onnx",
    .examples =
        "  diabolo quantise unet.onnx --inputs scans/ -o unet-int8.onnx\n"
        "  diabolo quantise resnet.onnx --inputs photos/ --mean .485,.456,.406 --std .229,.224,.225 -o int8.onnx\n"
        "  diabolo quantise vocoder.onnx --inputs spectra.npy --epochs 5 -o int8.onnx\n",
    .least_operands = 1,
    .most_operands = 1,
    .options = options,
    .execute = execute,
};
