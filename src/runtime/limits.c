#include "runtime/limits.h"

#include "base/default_limits.h"
#include "base/error.h"
#include "base/integers.h"

#include <inttypes.h>

void dia_set_default_limits(dia_model_options *options) {
    options->max_file_bytes = DIA_DEFAULT_FILE_BYTES;
    options->max_nesting = DIA_DEFAULT_NESTING;
    options->max_rank = DIA_MAX_RANK;
    options->max_nodes = DIA_DEFAULT_NODES;
    /* The rest is for weights, inputs and results. */
    options->max_plan_bytes = dia_clamp(dia_available_memory() / 4 * 3, 1, DIA_DEFAULT_PLAN_BYTES);
    options->max_folding_work = DIA_DEFAULT_FOLDING_WORK;
}

static dia_status check_limit(const char *name, int64_t value, int64_t most, dia_error *error) {
    if (value < 1 || value > most)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "%s must be from 1 to %" PRId64 ", not %" PRId64, name, most, value);
    return DIA_OK;
}

dia_status dia_check_limits(const dia_model_options *options, dia_error *error) {
    DIA_TRY(check_limit("`max_file_bytes`", options->max_file_bytes, INT64_MAX, error));
    DIA_TRY(check_limit("`max_nesting`", options->max_nesting, DIA_MOST_NESTING, error));
    DIA_TRY(check_limit("`max_rank`", options->max_rank, DIA_MAX_RANK, error));
    DIA_TRY(check_limit("`max_nodes`", options->max_nodes, INT32_MAX, error));
    DIA_TRY(check_limit("`max_plan_bytes`", options->max_plan_bytes, INT64_MAX, error));
    return check_limit("`max_folding_work`", options->max_folding_work, INT64_MAX, error);
}
