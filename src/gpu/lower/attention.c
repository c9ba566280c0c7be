/* Attention and its gradient, as passes over the scores and folds that join their parts. */

#include "cpu/attention_strips.h"
#include "cpu/axis_lines.h"
#include "gpu/lower/attention_pass.h"
#include "gpu/lower/fold.h"
#include "gpu/lower/lowerings.h"

enum { QUERY = DIA_ATTENTION_QUERY, KEY = DIA_ATTENTION_KEY, VALUE = DIA_ATTENTION_VALUE, TERMS = DIA_ATTENTION_TERMS };

/* A peak, a total and a weighted sum. As within a part, a NaN spoils only the total. */
static const dia_gpu_summary PARTS = {
    3, "s0 = vec4f(-3.4028234e38);",
    "let next = max(s0, t0); let p = exponential2((s0 - next) * unit); let q = exponential2((t0 - next) * unit); s0 = "
    "next;\n"
    "s1 = s1 * p + t1 * q; s2 = s2 * select(p, vec4f(), is_nan(p)) + t2 * select(q, vec4f(), is_nan(q));"};

static dia_cpu_view transposed(dia_cpu_view view) {
    int order[DIA_MAX_RANK], last = view.tensor.rank - 1;
    for (int axis = 0; axis <= last; axis++)
        order[axis] = axis < last - 1 ? axis : 2 * last - 1 - axis;
    view.tensor = dia_permuted(&view.tensor, order);
    return view;
}

static dia_cpu_view column(dia_cpu_view view, int index) {
    if (view.buffer)
        dia_view_narrow(&view, view.tensor.rank - 1, index, 1, 1);
    return view;
}

/* `y` is the shape of the result. */
static void begin(dia_lowering *lowering, const dia_node *node, const dia_tensor *y, dia_gpu_attention *a) {
    *a = (dia_gpu_attention){dia_attention_form_of(node), *y};
    for (int i = 0; i < TERMS + a->form.edit_count; i++)
        a->views[i] = dia_lower_input(lowering, node->inputs[i]);
    a->scores.shape[y->rank - 1] = a->views[KEY].tensor.shape[y->rank - 1];
    a->views[KEY] = transposed(a->views[KEY]);
}

/* [parts, the stack of heads, the rows that threads own, columns] */
static dia_cpu_view new_parts(dia_lowering *lowering, const dia_gpu_attention *a, int side, int64_t parts,
                              int64_t columns) {
    int rank = a->scores.rank;
    dia_tensor shape = {NULL, DIA_F32, rank + 1, {parts}};
    for (int axis = 0; axis < rank - 1; axis++)
        shape.shape[axis + 1] = a->scores.shape[axis < rank - 2 ? axis : axis + side];
    shape.shape[rank] = columns;
    return dia_lower_temporary(lowering, &shape, NULL);
}

bool dia_gpu_lower_attention(dia_lowering *lowering, const dia_node *node) {
    const dia_tensor *shape = dia_node_output(node, 0);
    if (shape->rank == DIA_MAX_RANK)
        return false;
    dia_gpu_attention a;
    begin(lowering, node, shape, &a);
    dia_cpu_view y = dia_lower_attention_output(lowering, node, a.views);
    dia_cpu_view normalisers =
        dia_lower_dense_output(lowering, dia_node_output(node, 1) ? node->outputs[1] : NULL, NULL);
    dia_gpu_attention_pass pass = {-1, DIA_GPU_QUERIES, .results = {y, column(normalisers, 0), column(normalisers, 1)}};
    int64_t columns = shape->shape[shape->rank - 1];
    dia_gpu_plan_attention_pass(lowering, &a, &pass, columns);
    if (pass.parts == 1) {
        dia_gpu_add_attention_pass(lowering, &a, &pass);
        return true;
    }
    dia_gpu_fold f = {"joined softmax", .axes = 1, &PARTS};
    dia_gpu_fold_add(&f, DIA_GPU_ROW_RESULT, "y", y);
    dia_gpu_fold_add(&f, DIA_GPU_ROW_RESULT, "peak", pass.results[1]);
    dia_gpu_fold_add(&f, DIA_GPU_ROW_RESULT, "gain", pass.results[2]);
    pass.results[0] = new_parts(lowering, &a, pass.side, pass.parts, columns);
    normalisers = new_parts(lowering, &a, pass.side, pass.parts, 2);
    pass.results[1] = column(normalisers, 0);
    pass.results[2] = column(normalisers, 1);
    dia_gpu_add_attention_pass(lowering, &a, &pass);
    f.like = pass.results[0].tensor;
    f.settle = dia_shader_format(dia_shader_begin(lowering), "%slet y = s2 * factor; let peak = s0;",
                                 dia_gpu_attention_settling(a.form.guard));
    dia_gpu_fold_add(&f, DIA_GPU_READ, "t0", pass.results[1]);
    dia_gpu_fold_add(&f, DIA_GPU_READ, "t1", pass.results[2]);
    dia_gpu_fold_add(&f, DIA_GPU_READ, "t2", pass.results[0]);
    dia_gpu_fold_number(&f, "unit", dia_gpu_attention_unit(&a.form));
    dia_gpu_lower_fold(lowering, &f);
    return true;
}

/* Threads own the side along which a term varies, and sum over the other if it is constant there. Heads that share
 * an input, and parts, each get a gradient of their own, and those are summed afterwards. */
static void lower_gradient(dia_lowering *lowering, const dia_gpu_attention *a, int input, dia_cpu_view to) {
    int last = a->scores.rank - 1;
    bool is_term = input >= TERMS, owns_keys = is_term ? to.tensor.shape[last - 1] == 1 : input != QUERY;
    to = owns_keys && input != VALUE ? transposed(to) : to;
    int64_t columns = to.tensor.shape[last];
    dia_gpu_attention_pass pass = {input, owns_keys};
    dia_gpu_plan_attention_pass(lowering, a, &pass, is_term ? 1 : columns);
    dia_cpu_view parts = new_parts(lowering, a, pass.side, is_term && columns > 1 ? 1 : pass.parts, columns);
    bool is_whole = dia_tensor_count(&parts.tensor) == dia_tensor_count(&to.tensor);
    pass.results[0] = is_whole ? to : parts;
    dia_gpu_add_attention_pass(lowering, a, &pass);
    if (!is_whole)
        dia_gpu_lower_sum(lowering, &to, &parts);
}

bool dia_gpu_lower_attention_gradient(dia_lowering *lowering, const dia_node *node) {
    dia_value *const *extras = node->inputs + node->input_count - DIA_AG_EXTRAS;
    dia_cpu_view y = dia_lower_input(lowering, extras[DIA_AG_Y]);
    if (y.tensor.rank == DIA_MAX_RANK)
        return false;
    dia_gpu_attention a;
    begin(lowering, node, &y.tensor, &a);
    a.views[DIA_GPU_DY] = dia_lower_input(lowering, extras[DIA_AG_DY]);
    for (int i = 0; i < 2; i++)
        a.views[DIA_GPU_PEAKS + i] = column(dia_lower_input(lowering, extras[DIA_AG_NORMALISERS]), i);
    a.views[DIA_GPU_LEVELS] = dia_lower_temporary(lowering, &a.views[DIA_GPU_PEAKS].tensor, NULL);
    dia_gpu_fold f = {"reduction", y.tensor, 1U << (y.tensor.rank - 1), &dia_gpu_sum, .terms = "let t0 = dy * y;"};
    dia_gpu_fold_add(&f, DIA_GPU_READ, "y", y);
    dia_gpu_fold_add(&f, DIA_GPU_READ, "dy", a.views[DIA_GPU_DY]);
    dia_gpu_fold_add(&f, DIA_GPU_ROW_RESULT, "level", a.views[DIA_GPU_LEVELS]);
    f.settle = "let level = s0;";
    dia_gpu_lower_fold(lowering, &f);
    for (int i = 0; i < node->output_count; i++) {
        if (!node->outputs[i] || !node->outputs[i]->uses)
            continue;
        dia_cpu_view input = dia_lower_input(lowering, node->inputs[i]), zero = dia_lower_scalar(lowering, 0);
        dia_cpu_view to = dia_lower_output_like(lowering, node->outputs[i], &input);
        if (input.buffer)
            lower_gradient(lowering, &a, i, to);
        else
            dia_lower_copy(lowering, &to, &zero);
    }
    return true;
}
