#include "common/rank_checks.h"

#include "common/message.h"
#include "common/ports.h"
#include "common/ranks.h"
#include "os/os.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

static bool is_alone(void) {
    return dia_ranks_count(launch.ranks) == 1;
}

static unsigned long add_text(unsigned long sum, const char *text) {
    return crc32_z(sum, (const Bytef *)text, strlen(text));
}

bool check_same_text(const char *what, const char *text, dia_error *error) {
    unsigned long sum = add_text(0, text);
    struct {
        unsigned long sum;
        char start[248];
    } root = {sum};
    snprintf(root.start, sizeof root.start, "%s", text);
    return broadcast_from_root(&root, sizeof root, error) &&
           ranks_agree(root.sum == sum || fail(error, "%s is %.247s, and %s on rank 0", what, text, root.start), error);
}

static bool is_among(const char *name, const char *const *names) {
    while (*names && strcmp(*names, name) != 0)
        names++;
    return *names != NULL;
}

static char *value_of(const struct poptOption *option) {
    static const char *const PATHS[] = {"inputs",     "targets", "validation-inputs", "validation-targets", "output",
                                        "checkpoint", NULL};
    if (is_among(option->longName, PATHS))
        return format_text("%s", *(void **)option->arg ? "given" : "not given");
    int number = 0;
    switch (option->argInfo & POPT_ARG_MASK) {
    case POPT_ARG_ARGV: return join_words(*(const char ***)option->arg);
    case POPT_ARG_STRING: return format_text("%s", *(char **)option->arg ? *(char **)option->arg : "not given");
    case POPT_ARG_LONGLONG: return format_text("%lld", *(long long *)option->arg);
    case POPT_ARG_DOUBLE: return format_text("%.15g", *(double *)option->arg);
    default: number = *(int *)option->arg;
    }
    if ((option->argInfo & POPT_ARG_MASK) == POPT_ARG_NONE)
        return format_text("%s", number ? "given" : "not given");
    return format_text("%d", number);
}

static bool check_same_option(const struct poptOption *option, dia_error *error) {
    static const char *const OWN[] = {"threads", "cache", "max-plan-bytes", NULL};
    if (option->argInfo == POPT_ARG_INCLUDE_TABLE)
        return check_same_options(option->arg, error);
    if (!option->longName || !option->arg || is_among(option->longName, OWN))
        return true;
    char *name = format_text("--%s", option->longName), *value = value_of(option);
    /* These are how numbers that were not given are held. */
    bool is_absent = is_among(value, (const char *[]){"nan", "-2147483648", NULL});
    bool ok = check_same_text(name, is_absent ? "not given" : value, error);
    free(name);
    free(value);
    return ok;
}

bool check_same_options(const struct poptOption *options, dia_error *error) {
    for (; !is_alone() && options && (options->longName || options->arg); options++)
        if (!check_same_option(options, error))
            return false;
    return true;
}

bool check_same_model(dia_model *model, dia_error *error) {
    if (is_alone())
        return true;
    dia_tensor *file = dia_model_save_memory(model, error);
    char sum[24];
    snprintf(sum, sizeof sum, "%08lx", file ? crc32_z(0, file->data, dia_tensor_bytes(file)) : 0);
    bool is_saved = file != NULL;
    dia_tensor_free(file);
    return ranks_agree(is_saved, error) && check_same_text("the model's checksum", sum, error);
}

typedef enum aspect { OUTLINE, IDENTITY, CONTENT } aspect;

static bool sum_content(const char *path, unsigned long *sum, dia_error *error) {
    FILE *stream = open_to_read(path);
    Bytef block[1 << 16];
    for (size_t size; stream && (size = fread(block, 1, sizeof block, stream));)
        *sum = crc32_z(*sum, block, size);
    bool ok = (stream && !ferror(stream)) || fail(error, "cannot read %s: %s", path, strerror(errno));
    if (stream)
        fclose(stream);
    return ok;
}

/* A file that is missing has size 0 here, and is reported when it is read. */
static bool sum_file(const char *path, const char *name, aspect which, unsigned long *sum, dia_error *error) {
    if (which == CONTENT)
        return sum_content(path, sum, error);
    file_facts found = facts_of(path);
    const uint64_t facts[] = {found.size, found.inode, found.changed};
    *sum = crc32_z(add_text(0, name), (const Bytef *)facts, which == IDENTITY ? sizeof facts : sizeof *facts);
    return true;
}

/* Sets `*mismatch` to the first file in which this rank differs from the root, or to NULL. */
static bool find_mismatch(const char *place, const listing *files, unsigned traits, aspect which, const char **mismatch,
                          dia_error *error) {
    unsigned long *own = checked(calloc(2 * files->count + 1, sizeof *own)), *roots = own + files->count;
    bool ok = true;
    for (size_t i = 0; ok && i < files->count; i++) {
        const char *name = traits & SAME_NAMES ? files->paths[i] + strlen(place) : "";
        ok = sum_file(files->paths[i], name + strspn(name, "/"), which, &own[i], error);
        roots[i] = own[i];
    }
    ok = ranks_agree(ok, error) && broadcast_from_root(roots, files->count * sizeof *roots, error);
    *mismatch = NULL;
    for (size_t i = 0; ok && !*mismatch && i < files->count; i++)
        *mismatch = own[i] != roots[i] ? files->paths[i] : NULL;
    free(own);
    return ok;
}

static bool check_aspect(const char *place, const listing *files, unsigned traits, aspect which, dia_error *error) {
    const char *mismatch, *difference = which == CONTENT ? "content" : traits & SAME_NAMES ? "name or size" : "size";
    return find_mismatch(place, files, traits, which, &mismatch, error) &&
           ranks_agree(!mismatch || fail(error, "%s differs from rank 0's file in its %s", mismatch, difference),
                       error);
}

bool check_same_files(const char *place, const listing *files, unsigned traits, dia_error *error) {
    if (is_alone())
        return true;
    char *what = format_text("the number of files in %.400s", place), *count = format_text("%zu", files->count);
    bool ok = check_same_text(what, count, error) && check_aspect(place, files, traits, OUTLINE, error);
    free(what);
    free(count);
    if (!ok || !(traits & SAME_CONTENT))
        return ok;
    const char *copy;
    if (!find_mismatch(place, files, traits, IDENTITY, &copy, error))
        return false;
    double are_shared = !copy;
    return dia_ranks_reduce(launch.ranks, &are_shared, 1, DIA_COMBINE_MINIMUM, error) == DIA_OK &&
           (are_shared != 0 || check_aspect(place, files, traits, CONTENT, error));
}
