#include "base/os/features.h"
#include "base/os/system.h"
#include "base/random.h"
#include "harness.h"

#include <getopt.h>
#include <inttypes.h>
#include <math.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char USAGE[] =
    "Usage: test_kernels [--time] [--poison] [--seed N] [--isa NAME... | --gl | --gpu] [--best NAME]\n"
    "                    [--one-in N] [--kernel-cases N] [--half 1|2] [WORD...]\n"
    "Checks the tuned kernels and operators whose names contain a WORD.\n"
    "With --gl or --gpu it checks the operators on that back end instead. --half runs every other check.\n"
    "With --poison it checks the operators with a NaN in their first input.\n"
    "For emulators, --one-in runs one in N of each operator's graphs, and all cases of kernels.\n"
    "For slower ones, --kernel-cases runs the first N cases of each kernel, and no operator.\n"
    "With --best it fails unless the library would choose that instruction set.\n";

enum { MAX_PRINTED_FAILURES = 5, MAX_SETS = 8 };

static struct {
    char **words;
    const char *isas[MAX_SETS], *best;
    int word_count, isa_count;
    uint64_t seed, one_in, kernel_cases, half;
    bool times, uses_gl, uses_gpu, poisons;
} options = {.one_in = 1};

static struct {
    const char *check, *isa;
    char name[400];
    size_t name_length; /* without the variant */
    int cases, failures;
    bool has_failed, is_timing, needs_gl;
    dia_random_key key;
    uint64_t draws, graphs, begun;
    jmp_buf end; /* of the check, when it has had its cases */
} current;

dia_float_mode ordinary_float_mode;
static check *checks;
static const dia_kernels *tested[MAX_SETS + 1];
static int tested_count;

void register_check(check *entry) {
    check **place = &checks;
    while (*place && strcmp((*place)->name, entry->name) < 0)
        place = &(*place)->next;
    entry->next = *place;
    *place = entry;
}

/* A set and its extension differ only in their narrow products, so operators run on the faster. */
const dia_kernels *tested_kernels(int index) {
    for (int i = 0; i < tested_count; i++)
        if ((i + 1 == tested_count || tested[i + 1]->product != tested[i]->product) && !index--)
            return tested[i];
    return NULL;
}

bool poisons_inputs(void) {
    return options.poisons;
}

bool tests_gl(void) {
    return options.uses_gl;
}

bool tests_gpu(void) {
    return options.uses_gpu;
}

void begin_case(const char *format, ...) {
    release_guarded(NULL);
    if (options.kernel_cases && current.begun++ > options.kernel_cases)
        longjmp(current.end, 1);
    int length = snprintf(current.name, sizeof current.name, "%s (%s): ", current.check, current.isa);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(current.name + length, sizeof current.name - (size_t)length, format, arguments);
    va_end(arguments);
    current.name_length = strlen(current.name);
    current.has_failed = false;
    current.cases++;
}

bool skips_graph(void) {
    bool skips = current.graphs++ % options.one_in != 0 && !current.needs_gl;
    current.cases -= skips;
    return skips;
}

void name_variant(const char *words) {
    snprintf(current.name + current.name_length, sizeof current.name - current.name_length, " (%s)", words);
}

bool expect(bool condition, const char *format, ...) {
    if (condition || current.has_failed)
        return condition;
    current.has_failed = true;
    if (++current.failures <= MAX_PRINTED_FAILURES) {
        printf("FAILED %s: ", current.name);
        va_list arguments;
        va_start(arguments, format);
        vprintf(format, arguments);
        va_end(arguments);
        putchar('\n');
    }
    return false;
}

bool expect_close(double found, double expected, double tolerance, int64_t index) {
    bool matches = isnan(expected) ? isnan(found)
                                   : found == expected || (isfinite(expected) && fabs(found - expected) <= tolerance);
    return matches ||
           expect(false, "element %" PRId64 " is %.9g, expected %.9g within %.3g", index, found, expected, tolerance);
}

bool expect_same_bytes(const void *found, const void *expected, size_t bytes) {
    if (!bytes || !memcmp(found, expected, bytes))
        return true;
    size_t same = 0;
    while (((const char *)found)[same] == ((const char *)expected)[same])
        same++;
    return expect(false, "byte %zu of %zu differs", same, bytes);
}

int64_t random_int(int64_t low, int64_t high) {
    return low + (int64_t)(dia_random_bits(current.key, current.draws++) % (uint64_t)(high - low + 1));
}

double random_real(double low, double high) {
    return low + (high - low) * dia_random_uniform(current.key, current.draws++);
}

bool is_timing(void) {
    return current.is_timing;
}

/* Batches grow until one takes long enough to time. */
bool next_batch(stopwatch *watch) {
    double elapsed = watch->calls ? dia_seconds() - watch->start : 0;
    watch->spent += elapsed;
    if (elapsed < 2e-4)
        watch->calls = dia_max(2 * watch->calls, 1);
    else if (watch->best == 0 || elapsed / (double)watch->calls < watch->best)
        watch->best = elapsed / (double)watch->calls;
    if (watch->spent > 0.01 && watch->best > 0) {
        printf("%-100s %11.3f us %9.2f G%s/s\n", current.name, 1e6 * watch->best, 1e-9 * watch->work / watch->best,
               watch->unit);
        return false;
    }
    watch->left = watch->calls - 1;
    watch->start = dia_seconds();
    return true;
}

static void report_crash(int number) {
    static const char WORDS[] = ": CRASHED, as by touching memory outside a buffer\n";
    if (write(STDOUT_FILENO, current.name, strlen(current.name)) > 0)
        (void)!write(STDOUT_FILENO, WORDS, sizeof WORDS - 1);
    signal(number, SIG_DFL);
}

static void run_once(const check *entry, const dia_kernels *kernels, int pass) {
    current.check = entry->name;
    current.needs_gl = entry->needs_gl || entry->needs_gpu;
    current.isa = kernels ? kernels->name : "operator";
    current.is_timing = options.times && pass == 1;
    current.key = dia_random_branch(dia_random_seed(options.seed), (uint64_t)pass);
    for (const char *letter = entry->name; *letter; letter++)
        current.key = dia_random_branch(current.key, (uint64_t)*letter);
    current.draws = current.graphs = current.begun = 0;
    begin_case("before the first case");
    current.cases--;
    guard_start(pass == 1);
    if (setjmp(current.end))
        return;
    if (entry->of_kernel)
        entry->of_kernel(kernels);
    else
        entry->of_operator();
    release_guarded(NULL);
}

static bool passes(const check *entry) {
    current.cases = current.failures = 0;
    if (entry->of_operator)
        run_once(entry, NULL, 1);
    for (int i = 0; entry->of_kernel && tested[i]; i++)
        for (int pass = 0; pass < 2; pass++)
            run_once(entry, tested[i], pass);
    expect(current.cases > 0, "the check has no case");
    printf("%-6s %-8s %-28s %d of %d cases\n", current.failures ? "FAILED" : "ok",
           entry->of_kernel ? "kernel" : "operator", entry->name, current.cases - current.failures, current.cases);
    return !current.failures;
}

static bool has_check(const char *kernel) {
    for (const check *entry = checks; entry; entry = entry->next)
        if (entry->of_kernel && !strcmp(entry->name, kernel))
            return true;
    printf("FAILED kernel   %-28s has no check\n", kernel);
    return false;
}

/* Whether the command line names the set, or names none. */
static bool is_wanted(const char *name) {
    for (int i = 0; i < options.isa_count; i++)
        if (!strcmp(name, options.isas[i]))
            return true;
    return !options.isa_count;
}

static void offer(const char *name, const dia_kernels *kernels) {
    if (!is_wanted(name))
        return;
    if (kernels && !strcmp(kernels->name, name))
        printf("testing  %s\n", (tested[tested_count++] = kernels)->name);
    else
        printf("skipping %s: not in this build, or not on this processor\n", name);
}

/* False if one that the command line names cannot run, or if another is the best. */
static bool choose_instruction_sets(void) {
    unsigned features = dia_processor_features();
    const char *name;
    for (int i = 0; (name = dia_instruction_set_name(i)); i++)
        offer(name, dia_best_kernels(features, name));
#if defined(__x86_64__) && defined(__linux__)
    /* Stand-ins, which cmake/tests.cmake links where they are of use. */
    extern const dia_kernels dia_kernels_sixteen_lanes __attribute__((weak));
    extern const dia_kernels dia_kernels_avx_vnni_as_evex __attribute__((weak));
    offer("sixteen_lanes", features & DIA_HAS_AVX2 ? &dia_kernels_sixteen_lanes : NULL);
    offer("avx_vnni_as_evex", features & DIA_HAS_AVX512_VNNI ? &dia_kernels_avx_vnni_as_evex : NULL);
#endif
    name = dia_best_kernels(features, NULL)->name;
    printf("the best for this processor is %s\n", name);
    return tested_count >= options.isa_count && (!options.best || !strcmp(name, options.best));
}

static bool read_options(int count, char **words) {
    static const struct option KNOWN[] = {{"time", no_argument, NULL, 't'},
                                          {"poison", no_argument, NULL, 'p'},
                                          {"seed", required_argument, NULL, 's'},
                                          {"isa", required_argument, NULL, 'i'},
                                          {"one-in", required_argument, NULL, 'n'},
                                          {"best", required_argument, NULL, 'b'},
                                          {"kernel-cases", required_argument, NULL, 'k'},
                                          {"half", required_argument, NULL, 'h'},
#ifdef HAS_GL
                                          {"gl", no_argument, NULL, 'g'},
#endif
#ifdef HAS_GPU
                                          {"gpu", no_argument, NULL, 'w'},
#endif
                                          {0}};
    for (int option; (option = getopt_long(count, words, "", KNOWN, NULL)) != -1;)
        switch (option) {
        case 't': options.times = true; break;
        case 'p': options.poisons = true; break;
        case 'g': options.uses_gl = true; break;
        case 'w': options.uses_gpu = true; break;
        case 'h': options.half = strtoull(optarg, NULL, 10); break;
        case 's': options.seed = strtoull(optarg, NULL, 10); break;
        case 'b': options.best = optarg; break;
        case 'k': options.kernel_cases = strtoull(optarg, NULL, 10); break;
        case 'i':
            if (options.isa_count == MAX_SETS)
                return false;
            options.isas[options.isa_count++] = optarg;
            break;
        case 'n': options.one_in = strtoull(optarg, NULL, 10); break;
        default: return false;
        }
    options.words = words + optind;
    options.word_count = count - optind;
    return options.one_in > 0 && options.half <= 2;
}

static bool is_named(const char *name) {
    for (int i = 0; i < options.word_count; i++)
        if (strstr(name, options.words[i]))
            return true;
    return !options.word_count;
}

static bool is_chosen(const check *entry) {
    static uint64_t matches;
    if (!is_named(entry->name) || ((options.uses_gl || options.uses_gpu || options.poisons) && !entry->of_operator) ||
        (entry->needs_gl && !options.uses_gl) || (entry->needs_gpu && !options.uses_gpu) ||
        (options.kernel_cases && !entry->of_kernel))
        return false;
    return !options.half || ++matches % 2 == options.half % 2;
}

int main(int count, char **words) {
    if (!read_options(count, words)) {
        fputs(USAGE, stderr);
        return EXIT_FAILURE;
    }
    setvbuf(stdout, NULL, _IOLBF, BUFSIZ);
    signal(SIGSEGV, report_crash);
#ifdef SIGBUS
    signal(SIGBUS, report_crash);
#endif
    ordinary_float_mode = dia_float_mode_get();
    dia_float_mode_set(DIA_FLOAT_MODE_FLUSH);
    if (!choose_instruction_sets()) {
        puts("FAILED: the instruction sets are not those asked for");
        return EXIT_FAILURE;
    }
    int ran = 0, failed = 0;
    for (const check *entry = checks; entry && tested[0]; entry = entry->next)
        if (is_chosen(entry)) {
            failed += !passes(entry);
            ran++;
        }
#define KERNEL_NAME(name) #name,
    static const char *const KERNELS[] = {DIA_EACH_KERNEL(KERNEL_NAME)};
    for (int i = 0; i < DIA_COUNT_OF(KERNELS); i++)
        failed += is_named(KERNELS[i]) && !has_check(KERNELS[i]);
    printf("%d checks ran with seed %" PRIu64 ", and %d failed\n", ran, options.seed, failed);
    return ran && !failed ? EXIT_SUCCESS : EXIT_FAILURE;
}
