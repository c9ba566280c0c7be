#include "common/command.h"
#include "common/ports.h"
#include "common/shapes.h"
#include "common/spelling.h"
#include "common/steps.h"
#include "common/tensors.h"

#include <diabolo/session.h>
#include <diabolo/train.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static int lists_steps;

static void show_ports(const char *heading, ports side) {
    table rows = {"lll"};
    for (size_t i = 0; i < side.count; i++) {
        const dia_tensor_info *info = side.at(side.model, i);
        table_add(&rows, "%s", info->name);
        table_add(&rows, "%s%s%s", info->is_optional ? "optional " : "", info->is_sequence ? "sequence of " : "",
                  dia_dtype_name(info->dtype));
        table_add(&rows, "%s", declared_shape_of(info).text);
    }
    puts(heading);
    table_print(&rows);
}

static void show_metadata(const dia_model *model) {
    table rows = {"ll"};
    const char *key;
    for (size_t i = 0; (key = dia_model_metadata_key(model, i)); i++) {
        table_add(&rows, "%s", key);
        table_add(&rows, "%s", dia_model_metadata(model, key));
    }
    if (rows.count)
        puts("\nMetadata");
    table_print(&rows);
}

static void show_layers(const dia_model *model) {
    table rows = {"lrl"};
    table_add_headings(&rows, "operator\tparameters\tname");
    for (size_t i = 0; i < dia_model_node_count(model); i++) {
        const dia_node_info *node = dia_model_node(model, i);
        table_add(&rows, "%s%s", node->op, node->is_supported ? "" : " (unsupported)");
        table_add(&rows, "%" PRId64, node->parameters);
        table_add(&rows, "%s", node->name);
    }
    puts("\nLayers");
    table_print(&rows);
}

static bool has_subgraphs(const dia_model *model) {
    for (size_t i = 0; i < dia_model_node_count(model); i++) {
        const char *op = dia_model_node(model, i)->op;
        if (!strcmp(op, "If") || !strcmp(op, "Loop") || !strcmp(op, "Scan") || !strcmp(op, "SequenceMap"))
            return true;
    }
    return false;
}

static void show_parameters(const dia_model *model) {
    int64_t count = 0;
    double size = 0;
    for (size_t i = 0; i < dia_model_variable_count(model); i++) {
        const dia_tensor_info *info = dia_model_variable(model, i);
        count += element_count(info);
        size += (double)element_count(info) * (double)dia_dtype_size(info->dtype);
    }
    printf("Layers: %zu\nParameters: %" PRId64 " (%.2f MB)%s\n", dia_model_node_count(model), count, size / 1e6,
           has_subgraphs(model) ? ", not counting what is stored inside branches and loops" : "");
}

static void show_variables(const dia_model *model) {
    static const char *const roles[] = {
        [DIA_ROLE_FIXED] = "fixed", [DIA_ROLE_LEARNED] = "learns", [DIA_ROLE_STATISTIC] = "statistic"};
    table rows = {"lll"};
    table_add_headings(&rows, "in training\tshape\tname");
    for (size_t i = 0; i < dia_model_variable_count(model); i++) {
        const dia_tensor_info *info = dia_model_variable(model, i);
        table_add(&rows, "%s", roles[info->role]);
        table_add(&rows, "%s", declared_shape_of(info).text);
        table_add(&rows, "%s", info->name);
    }
    puts("\nVariables");
    table_print(&rows);
    dia_parameter_info counts;
    dia_model_count_parameters(model, &counts, sizeof counts);
    printf("\nLearns: %" PRId64 " parameters, beside %" PRId64 " running statistics and %" PRId64 " fixed values\n",
           counts.learned, counts.statistics, counts.fixed);
    if (counts.untied_tensors)
        printf("Untied: %" PRId64 " tensors, for layers whose fresh weights the file stores once\n",
               counts.untied_tensors);
}

static int compare_text(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* Returns whether there are any. */
static bool show_unsupported(const dia_model *model) {
    const char **ops = checked(calloc(dia_model_node_count(model) + 1, sizeof *ops));
    size_t count = 0;
    for (size_t i = 0; i < dia_model_node_count(model); i++)
        if (!dia_model_node(model, i)->is_supported)
            ops[count++] = dia_model_node(model, i)->op;
    qsort(ops, count, sizeof *ops, compare_text);
    puts(count ? "Unsupported operators:" : "Unsupported operators: none");
    for (size_t start = 0, end = 0; start < count; start = end) {
        while (end < count && strcmp(ops[end], ops[start]) == 0)
            end++;
        print_line(stdout, "  %s (%zu %s)", ops[start], end - start, end - start == 1 ? "layer" : "layers");
    }
    free(ops);
    return count > 0;
}

static void show_steps(const dia_session *session) {
    table rows = {"rllll"};
    table_add_headings(&rows, "MFLOP\t" STEP_HEADINGS);
    for (size_t i = 0; i < dia_session_step_count(session); i++) {
        const dia_step_info *step = dia_session_step(session, i);
        table_add(&rows, "%.2f", step->flops / 1e6);
        add_step_cells(&rows, step);
    }
    puts("\nSteps");
    table_print(&rows);
}

static void show_gpu_share(const dia_gpu_info *gpu, const dia_session *session) {
    table rows = {"lll"};
    double all = total_flops(session), on_cpu = 0;
    for (size_t i = 0; i < dia_session_step_count(session); i++) {
        const dia_step_info *step = dia_session_step(session, i);
        on_cpu += step->reason ? step->flops : 0;
        if (!step->reason || !strcmp(step->op, "Copy"))
            continue;
        table_add(&rows, "%s", step->op);
        table_add(&rows, "%s", step->name);
        table_add(&rows, "%s", step->reason);
    }
    putchar('\n');
    if (gpu->texture_limit)
        print_line(stdout, "GPU: %s, with %d-bit precision and textures to %d", gpu->name, gpu->precision_bits,
                   gpu->texture_limit);
    else
        print_line(stdout, "GPU: %s", gpu->name);
    printf("On the GPU: %.2f%% of the FLOPs\nOn the CPU:%s\n", all > 0 ? 100 * (1 - on_cpu / all) : 100,
           rows.count ? "" : " nothing");
    table_print(&rows);
}

/* Returns whether the plan reaches it. */
static bool show_output(const dia_tensor_info *info, const dia_session *session, size_t index) {
    int64_t length = dia_session_output_length(session, index);
    if (length >= 0 && info->is_sequence)
        print_line(stdout, "  output %s: a sequence of %" PRId64, info->name, length);
    else
        print_line(stdout, "  output %s: %s%s", info->name, length < 0 && info->is_optional ? "absent, or " : "",
                   shape_of(dia_session_output(session, index)).text);
    return length >= 0;
}

static void show_plan(const dia_model *model, const dia_session *session) {
    bool is_whole = true;
    for (size_t i = 0; i < dia_model_output_count(model); i++)
        is_whole &= show_output(dia_model_output(model, i), session, i);
    if (!is_whole)
        puts("  The figures leave out the stages that data decides; give the inputs with --input to include them.");
    double flops = total_flops(session);
    printf("  Steps: %zu\n  FLOPs: %.0f (%.3g GFLOP)\n  Peak memory: %.2f MB beyond weights and inputs\n",
           dia_session_step_count(session), flops, flops / 1e9, (double)dia_session_peak_memory(session) / 1e6);
    if (dia_model_gpu(model))
        show_gpu_share(dia_model_gpu(model), session);
    else if (!strcmp(common_model_options().backend, "cpu"))
        printf("  Instruction set: %s\n  Precision: %s\n", dia_kernel_set(NULL), common_model_options().precision);
    if (lists_steps)
        show_steps(session);
}

static bool plan(dia_model *model, dia_error *error) {
    media *inputs = choose_inputs(model, error);
    dia_session *session = inputs ? dia_session_new(model, error) : NULL;
    bool ok = session != NULL;
    for (size_t i = 0; ok && i < dia_model_input_count(model); i++) {
        const dia_tensor_info *info = dia_model_input(model, i);
        print_line(stdout, "  input %s: %s", info->name, shape_of(&inputs[i].view).text);
        ok = bind_chosen(session, info, &inputs[i].view, error);
    }
    ok = ok && dia_session_plan(session, error) == DIA_OK;
    if (ok)
        show_plan(model, session);
    dia_session_free(session);
    free_inputs(model, inputs);
    return ok;
}

static int execute(int count, const char **operands) {
    (void)count;
    dia_error error;
    if (!check_shape_options(&error))
        return report_usage(&inspect_command, error.message);
    dia_model_options options = common_model_options();
    options.allow_unsupported = true;
    dia_model *model = dia_model_load(operands[0], &options, &error);
    if (!model)
        return report(&error);

    show_ports("Inputs", inputs_of(model));
    show_ports("\nOutputs", outputs_of(model));
    show_metadata(model);
    show_layers(model);
    show_variables(model);
    show_parameters(model);
    int status = EXIT_SUCCESS;
    if (!show_unsupported(model)) {
        puts("\nPlan");
        /* Sizes that the user did not choose are only a guess, so their failure is not the command's. */
        if (!plan(model, &error)) {
            if (has_shape_options())
                status = report(&error);
            else
                print_line(stdout, "  None for these inputs (try --shape or --input): %s",
                           respelled(error.message).text);
        }
    }
    dia_model_free(model);
    return status;
}

static struct poptOption options[] = {
    {"steps", 0, POPT_ARG_NONE, &lists_steps, 0, "also list the plan's steps, as fused, with their kernels"},
    {NULL, 0, POPT_ARG_INCLUDE_TABLE, shape_options},
    POPT_TABLEEND};

const command inspect_command = {
    .name = "inspect",
    .summary = "Show a model's inputs, outputs, layers, parameters, FLOPs and memory",
    .operands = "MODEL",
    .examples = "  diabolo inspect unet.onnx\n"
                "  diabolo inspect detector.onnx --shape x=1x3x384x768 --steps\n"
                "  diabolo inspect unet.onnx --backend gpu\n",
    .least_operands = 1,
    .most_operands = 1,
    .options = options,
    .execute = execute,
};
