#include "common/command.h"
#include "common/model_rate.h"
#include "common/picture_options.h"
#include "common/ports.h"
#include "common/rank_checks.h"
#include "common/ranks.h"
#include "common/shapes.h"
#include "common/text.h"
#include "os/os.h"
#include "run/batch.h"
#include "run/findings_options.h"
#include "run/sound_options.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

static const char **outputs;
static size_t operands_before_outputs;
static char *format_name;
static int is_recursive, skips_existing;

static void add_output(const char *argument) {
    size_t count = count_words(outputs);
    outputs = resize_array(outputs, count + 2, sizeof *outputs);
    outputs[count] = checked(strdup(argument));
    outputs[count + 1] = NULL;
}

static void on_output(poptContext context, enum poptCallbackReason reason, const struct poptOption *option,
                      const char *argument, const void *data) {
    (void)reason, (void)option, (void)data;
    if (!outputs)
        operands_before_outputs = count_words(poptGetArgs(context));
    add_output(argument);
}

/* Paths such as runs/lr=0.1/a.png hold '=' too. A mistyped NAME= must not pass for one. */
static bool is_output_path(const char *path) {
    size_t sign = strcspn(path, "="), dots = strspn(path, ".");
    char *head = copy_text(path, sign + strcspn(path + sign, SEPARATORS));
    bool has_drive = *path && path[1] == ':' && strspn(path + 1, SEPARATORS) > 1;
    bool is_path = has_drive || exists(head) || (dots <= 2 && strspn(path + dots, SEPARATORS));
    free(head);
    return is_path;
}

static bool check_no_sequence(ports side, const char **files, dia_error *error) {
    for (size_t i = 0; i < side.count; i++)
        if (files[i] && side.at(side.model, i)->is_sequence)
            return fail(error,
                        "%s \"%s\" is a sequence of tensors, and a file holds only one: use C, Python or JavaScript",
                        side.noun, side.at(side.model, i)->name);
    return true;
}

static bool find_inputs(const runner *self, const char **files, size_t count, places *given, dia_error *error) {
    const dia_model *model = self->model;
    given->inputs = assign_files_to_inputs(model, files, count, self->finds, error);
    if (!given->inputs && count > 1 && dia_model_input_count(model) == 1)
        return fail(error, "%s. To run on several files, give their folder", error->message);
    if (!given->inputs || !check_no_sequence(inputs_of(model), given->inputs, error))
        return false;
    for (size_t i = 0; i < dia_model_input_count(model); i++) {
        const dia_tensor_info *input = dia_model_input(model, i);
        if (!given->inputs[i])
            return fail(
                error,
                "no file is given for input \"%s\" (%s %s): give one, or if it is the state of a stream, --state auto",
                input->name, dia_dtype_name(input->dtype), declared_shape_of(input).text);
    }
    return true;
}

/* Classes and boxes can go to any number of files, so those that no output is left for follow the outputs. */
static bool find_outputs(runner *self, places *given, dia_error *error) {
    ports side = outputs_of(self->model);
    size_t count = count_words(outputs), assigned = count;
    while (assigned > side.count && (!strchr(outputs[assigned - 1], '=') || is_output_path(outputs[assigned - 1])))
        assigned--;
    if (!(given->outputs = assign_to_ports(side, outputs, assigned, is_output_path, error)))
        return false;
    self->extra_outputs = count - assigned;
    given->outputs = resize_array(given->outputs, count_destinations(self) + 1, sizeof *given->outputs);
    for (size_t i = 0; i <= self->extra_outputs; i++)
        given->outputs[side.count + i] = i < self->extra_outputs ? outputs[assigned + i] : NULL;
    if (!check_no_sequence(side, given->outputs, error) || !choose_findings(self, given, outputs, error))
        return false;
    return self->finds || !self->extra_outputs || fail_no_port_left(side, outputs[assigned], error);
}

/* The output that the first argument of -o names, or NULL. Its place is then only a part of that argument. */
static const char *named_output(const dia_model *model, const places *given) {
    for (size_t i = 0; outputs && i < dia_model_output_count(model); i++) {
        const char *name = dia_model_output(model, i)->name;
        if (strlen(name) < strlen(*outputs) && given->outputs[i] == *outputs + strlen(name) + 1)
            return name;
    }
    return NULL;
}

static bool check_options(dia_error *error) {
    if (format_name && !format_named(format_name))
        return fail(error, "--format must be %s, not \"%s\"", format_extensions(), format_name);
    return read_picture_options(NULL, &(dia_image_options){0}, error) &&
           read_sound_options(&(dia_sound_options){0}, error);
}

static int execute(int count, const char **operands) {
    dia_error error;
    if (!ranks_agree(check_options(&error), &error))
        return report_usage(&run_command, error.message);
    /* Once the model and an input have come, all that follows -o is an output. */
    size_t end = operands_before_outputs >= 2 ? operands_before_outputs : (size_t)count;
    for (size_t i = end; i < (size_t)count; i++)
        add_output(operands[i]);

    runner self = {load_model(operands[0], &error)};
    places given = {.format = format_name ? format_named(format_name) : NULL,
                    .is_recursive = is_recursive,
                    .skips_existing = skips_existing};
    int status;
    bool ok = ranks_agree(self.model != NULL, &error) && check_same_model(self.model, &error);
    if (ok && !ranks_agree((end > 1 || !dia_model_input_count(self.model) ||
                            fail(&error, "run needs an input file after the model")) &&
                               check_stated_means(self.model, &error),
                           &error))
        status = report_usage(&run_command, error.message);
    else if (ok &&
             (ok = ranks_agree(read_picture_options(self.model, &self.options, &error) &&
                                   apply_model_rate(self.model, &error) && find_outputs(&self, &given, &error),
                               &error)) &&
             !outputs && !self.finds)
        status = report_usage(&run_command,
                              "run needs -o and a file to write, since the model gives no classes or boxes to print");
    else if (ok && ranks_agree(find_inputs(&self, operands + 1, end - 1, &given, &error) &&
                                   prepare_findings(&self, named_output(self.model, &given), &error),
                               &error))
        status = run_places(&self, &given);
    else
        status = report(&error);
    free(given.inputs);
    free(given.outputs);
    runner_free(&self);
    return status;
}

static struct poptOption output_option[] = {{NULL, 0, POPT_ARG_CALLBACK, (void *)on_output},
                                            {"output", 'o', POPT_ARG_STRING, NULL, 0,
                                             "a file or folder to write, or - for standard output; may be repeated",
                                             "[NAME=]FILE"},
                                            POPT_TABLEEND};

static struct poptOption options[] = {
    {NULL, 0, POPT_ARG_INCLUDE_TABLE, output_option},
    {"format", 0, POPT_ARG_STRING, &format_name, 0,
     "an extension, such as tif (default: the output's, or like the input)", "TYPE"},
    {"recursive", 0, POPT_ARG_NONE, &is_recursive, 0, "also run on the folders below a folder, and mirror them"},
    {"skip-existing", 0, POPT_ARG_NONE, &skips_existing, 0, "pass over the inputs whose outputs are there"},
    {NULL, 0, POPT_ARG_INCLUDE_TABLE, seed_option},
    {NULL, 0, POPT_ARG_INCLUDE_TABLE, picture_options, 0, "Pictures (a model's metadata may set other defaults):"},
    {NULL, 0, POPT_ARG_INCLUDE_TABLE, findings_options, 0, "Classes and boxes (printed without -o):"},
    {NULL, 0, POPT_ARG_INCLUDE_TABLE, sound_options, 0, "Sound:"},
    POPT_TABLEEND};

const command run_command = {
    .name = "run",
    .summary = "Run a model on pictures, volumes, sounds, videos or arrays",
    .operands = "MODEL [NAME=]FILE... [-o [NAME=]FILE...]",
    .examples = "  diabolo run upscaler.onnx photo.jpg -o large.png\n"
                "  diabolo run road.onnx frame.jpg -o area=road.png lanes=lanes.npy\n"
                "  diabolo run detector.onnx scans/ -o masks/ --bgr --mean .485,.456,.406 --std .229,.224,.225\n"
                "  diabolo run resnet.onnx cat.jpg --labels names.txt --fit crop\n"
                "  diabolo run yolo.onnx street.jpg -o boxes.json\n"
                "  diabolo run selfie.onnx portrait.jpg -o person.png --cutout\n"
                "  diabolo run vocoder.onnx speech.wav -o wide.wav\n",
    .least_operands = 1,
    .most_operands = INT_MAX,
    .options = options,
    .execute = execute,
    .is_shared = true,
    .lists_formats = true,
};
