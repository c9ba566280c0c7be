#include "common/command.h"

#include "common/ports.h"
#include "common/rank_checks.h"
#include "common/ranks.h"
#include "common/spelling.h"
#include "formats/media.h"
#include "os/os.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_THREADS = 1024 };

static struct {
    int threads;
    long long seed;
    char *backend, *precision;
    int free_shapes, avoids_winograd, wants_help;
} common;

/* The defaults, with the limits that the command line gives. */
static dia_model_options limited;

#define LIMIT(name, field, help)                                                                                       \
    { name, 0, POPT_ARG_LONGLONG | POPT_ARGFLAG_SHOW_DEFAULT, &limited.field, 0, help, "N" }

static struct poptOption limit_options[] = {
    LIMIT("max-file-bytes", max_file_bytes, "of the model, with its external data"),
    LIMIT("max-nesting", max_nesting, "of its messages and function calls"),
    LIMIT("max-rank", max_rank, "of its tensors"),
    LIMIT("max-nodes", max_nodes, "with those of its functions"),
    LIMIT("max-plan-bytes", max_plan_bytes, "of a run's working memory"),
    LIMIT("max-folding-work", max_folding_work, "operations spent on constants"),
    POPT_TABLEEND};

struct poptOption seed_option[] = {
    {"seed", 0, POPT_ARG_LONGLONG, &common.seed, 0, "for the random operators (default: 0)", "N"}, POPT_TABLEEND};

static struct poptOption common_options[] = {
    {"threads", 0, POPT_ARG_INT, &common.threads, 0, "threads to use (default: the CPUs available)", "N"},
    {"backend", 0, POPT_ARG_STRING, &common.backend, 0,
     "cpu (default), gpu for WebGPU, gl for OpenGL ES, or reference for the plain kernels", "NAME"},
    {"precision", 0, POPT_ARG_STRING, &common.precision, 0,
     "exact (default), or fast to let large products round their operands to 16 bits", "NAME"},
    {"no-winograd", 0, POPT_ARG_NONE, &common.avoids_winograd, 0, "convolve directly: slower, with less rounding"},
    {"free-shapes", 0, POPT_ARG_NONE, &common.free_shapes, 0, "ignore the input sizes that the file declares"},
    {"help", 'h', POPT_ARG_NONE, &common.wants_help, 0, "show this help"},
    POPT_TABLEEND};

dia_model_options common_model_options(void) {
    dia_model_options options = limited;
    options.threads = common.threads;
    options.seed = (uint64_t)common.seed;
    options.free_shapes = common.free_shapes;
    options.winograd = !common.avoids_winograd;
    options.on_warning = print_warning;
    if (common.backend)
        options.backend = common.backend;
    if (common.precision)
        options.precision = common.precision;
    return options;
}

dia_model *load_model(const char *path, dia_error *error) {
    dia_model_options options = common_model_options();
    static bool has_told;
    dia_model *model = dia_model_load(path, &options, error);
    const dia_gpu_info *gpu = model ? dia_model_gpu(model) : NULL;
    if (gpu && gpu->is_software && !has_told && (has_told = is_terminal(stderr)))
        print_line(stderr, "diabolo: note: the GPU is %s, and --backend cpu is far faster", gpu->name);
    return model;
}

int report_usage(const command *self, const char *problem) {
    print_line(stderr, "diabolo: %s; see 'diabolo %s --help'", respelled(problem).text, self->name);
    return EXIT_USAGE;
}

static bool parse(const command *self, poptContext context, dia_error *error) {
    dia_model_options_init(&limited, sizeof limited);
    common.threads = launch.threads ? launch.threads : limited.threads;
    int code = poptGetNextOpt(context);
    if (code != -1)
        return fail(error, "%s: %s", poptBadOption(context, POPT_BADOPTION_NOALIAS), poptStrerror(code));
    if (common.wants_help)
        return true;
    if (common.threads < 1 || common.threads > MOST_THREADS)
        return fail(error, "--threads must be from 1 to %d, not %d", MOST_THREADS, common.threads);
    if (common.precision && strcmp(common.precision, "exact") != 0 && strcmp(common.precision, "fast") != 0)
        return fail(error, "--precision must be exact or fast, not \"%s\"", common.precision);
    const char **operands = poptGetArgs(context);
    int count = (int)count_words(operands);
    if (count < self->least_operands)
        return fail(error, "%s needs %s", self->name, self->operands);
    if (count > self->most_operands)
        return fail(error, "unexpected argument \"%s\"", operands[self->most_operands]);
    return true;
}

static int show_help(const command *self, poptContext context) {
    printf("%s.\n\n", self->summary);
    poptPrintHelp(context, stdout, 0);
    if (self->lists_formats)
        printf("\nFiles: %s\n", format_extensions());
    printf("\nExamples:\n%s", self->examples);
    return EXIT_SUCCESS;
}

static int execute(const command *self, const char **operands) {
    if (self->is_shared && launch.idle_hint)
        print_warning(NULL, launch.idle_hint);
    return self->is_shared || is_root() ? self->execute((int)count_words(operands), operands) : EXIT_SUCCESS;
}

int start_command(const command *self, int argc, const char **argv) {
    struct poptOption options[] = {{NULL, 0, POPT_ARG_INCLUDE_TABLE, self->options, 0, "Options:"},
                                   {NULL, 0, POPT_ARG_INCLUDE_TABLE, common_options, 0, "Common options:"},
                                   {NULL, 0, POPT_ARG_INCLUDE_TABLE, limit_options, 0, "Limits:"},
                                   POPT_TABLEEND};
    char *usage = format_text("%s %s [OPTION...]", self->name, self->operands);
    argv[0] = "diabolo";
    poptContext context = checked(poptGetContext("diabolo", argc, argv, options, POPT_CONTEXT_NO_EXEC));
    poptSetOtherOptionHelp(context, usage);
    free(usage);

    dia_error error;
    int status;
    if (!ranks_agree(parse(self, context, &error), &error))
        status = report_usage(self, error.message);
    else if (!check_same_options(options, &error))
        status = report(&error);
    else if (common.wants_help)
        status = show_help(self, context);
    else
        status = execute(self, poptGetArgs(context));
    poptFreeContext(context);
    return status;
}
