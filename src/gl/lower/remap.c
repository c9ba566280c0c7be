/* Resize, Pad, Tile and Gather: each axis has a table of the input positions that an output position reads. */

#include "gl/lower/lowerings.h"
#include "gl/work.h"
#include "ops/gather.h"
#include "ops/pad.h"
#include "ops/resize.h"
#include "tensor/element.h"

/* The tables are floats. */
enum { LONGEST_AXIS = 1 << 24 };

/* As dia_resize_taps(). `weights` need only be set for a blend. */
typedef int64_t taps_function(const void *context, int axis, int64_t out, int64_t *first, double *weights);

typedef struct remap {
    const char *kernel;
    taps_function *taps;
    const void *context;
    dia_tensor result;
    int64_t most_taps[DIA_MAX_RANK]; /* 0 on an axis that is unchanged */
    bool blends;
    dia_gl_view fill; /* for a position without taps; if absent, zero */
} remap;

static int texels_per_position(const remap *r, int axis) {
    return (int)dia_ceil_div(2 + r->most_taps[axis], 4);
}

/* For each position: the first tap, the count of taps, and their weights. */
static dia_gl_tensor table_of(dia_gl_lowering *lowering, const remap *r, int axis) {
    int64_t step = 4 * (int64_t)texels_per_position(r, axis), size = r->result.shape[axis];
    float *table = dia_gl_alloc(lowering, size * step, sizeof *table);
    double *weights = dia_gl_alloc(lowering, r->most_taps[axis], sizeof *weights);
    for (int64_t out = 0, first = 0; table && weights && out < size; out++) {
        int64_t count = r->taps(r->context, axis, out, &first, weights);
        table[out * step] = (float)first;
        table[out * step + 1] = (float)count;
        for (int64_t tap = 0; tap < count; tap++)
            table[out * step + 2 + tap] = (float)weights[tap];
    }
    dia_tensor texels = dia_tensor_dense(DIA_F32, 2, (int64_t[]){size * step / 4, 4}, table);
    dia_gl_view view = table ? dia_gl_constant(&texels) : dia_gl_scalar(lowering, 0);
    return dia_gl_laid_out(lowering, &view);
}

/* Sets `at<n>` to the first input position along axis n, and `taps<n>` to their count. */
static void emit_entry(dia_gl_shader *shader, const remap *r, int axis, int n, int table) {
    dia_gl_emit(shader, "int entry%d = ", n);
    if (n == 1)
        dia_gl_emit(shader, "min(c1 * 4 + k, %i)", (int)r->result.shape[axis] - 1);
    else
        dia_gl_emit(shader, "c%d", n);
    dia_gl_emit(shader, " * %d; vec4 head%d = f%d(entry%d); int at%d = int(head%d.x), taps%d = int(head%d.y);\n",
                texels_per_position(r, axis), n, table, n, n, n, n, n);
}

static void open_blend(dia_gl_shader *shader, const remap *r, int axis, int n, int table) {
    dia_gl_emit(shader, "for (int tap = 0; tap < taps%d; tap++) {\nint at%d = at%d + tap;\nfloat weight = weight * ", n,
                n, n);
    if (r->most_taps[axis] <= 2)
        dia_gl_emit(shader, "(tap == 0 ? head%d.z : head%d.w);\n", n, n);
    else
        dia_gl_emit(shader, "f%d(entry%d + (tap + 2 >> 2))[tap + 2 & 3];\n", table, n);
    dia_gl_emit(shader, "if (weight == 0.) continue;\n");
}

static void lower_remap(dia_gl_lowering *lowering, const remap *r) {
    dia_gl_view view = dia_gl_node_input(lowering, 0);
    dia_gl_tensor x = dia_gl_laid_out(lowering, &view);
    int rank = r->result.rank, shift = x.layout.rank - rank, tables[DIA_MAX_RANK] = {0};
    unsigned changed = 0;
    for (int axis = 0; axis < rank; axis++)
        changed |= (unsigned)(r->most_taps[axis] > 0) << (axis + shift);
    bool by_channel = changed >> 1 & 1;
    dia_gl_shader shader;
    dia_gl_begin(&shader, lowering, &r->result, 1);
    dia_gl_work fill;
    dia_gl_start_work(&fill, &r->fill);
    dia_gl_emit_work(&shader, &fill);
    dia_gl_emit(&shader,
                "for (int k = 0; k < %d; k++) {\nbool is_inside = true;\nvec4 sum = vec4(0);\nfloat weight = 1.;\n",
                by_channel ? 4 : 1);
    for (int axis = 0; axis < rank; axis++)
        if (r->most_taps[axis]) {
            dia_gl_tensor table = table_of(lowering, r, axis);
            emit_entry(&shader, r, axis, axis + shift, tables[axis] = dia_gl_bind(&shader, &table));
            dia_gl_emit(&shader, "is_inside = is_inside && taps%d > 0;\n", axis + shift);
        }
    for (int axis = 0; axis < rank; axis++)
        if (r->most_taps[axis] && r->blends)
            open_blend(&shader, r, axis, axis + shift, tables[axis]);
    dia_gl_emit(&shader, "sum %s f%d(0", r->blends ? "+= weight *" : "=", dia_gl_bind(&shader, &x));
    dia_gl_emit_place(&shader, &x.layout, changed);
    for (int n = 0; n < x.layout.rank; n++)
        if (changed >> n & 1)
            dia_gl_emit(&shader, " + (at%d >> %d) * %i", n, n == 1 ? 2 : 0, x.layout.strides[n]);
    dia_gl_emit(&shader, ")%s;\n", by_channel ? "[at1 & 3] * vec4(1)" : "");
    for (int open = r->blends ? __builtin_popcount(changed) : 0; open; open--)
        dia_gl_emit(&shader, "}\n");
    dia_gl_emit(&shader, "if (is_inside) %s;\n}\n", by_channel ? "v0[k] = sum.x" : "v0 = sum");
    dia_gl_tensor y = dia_gl_end(&shader, r->kernel);
    view = dia_gl_view_of(&y);
    dia_gl_set_output(lowering, 0, &view);
}

const char *dia_gl_remap_objection(const dia_node *node) {
    const dia_tensor *tensors[] = {&node->inputs[0]->tensor, &node->outputs[0]->tensor};
    for (int i = 0; i < DIA_COUNT_OF(tensors); i++)
        for (int axis = 0; axis < tensors[i]->rank; axis++)
            if (tensors[i]->shape[axis] > LONGEST_AXIS)
                return "an axis is too long for a shader's table";
    return NULL;
}

const char *dia_gl_resize_objection(const dia_node *node) {
    dia_resize resize = dia_resize_of(node);
    int64_t taps = 1;
    for (int axis = 0; axis < resize.rank; axis++)
        taps = dia_saturating_mul(taps, dia_resize_max_taps(&resize, axis));
    return taps > DIA_GL_MOST_TURNS / 8 ? "its filter has too many taps for a shader's loop"
                                        : dia_gl_remap_objection(node);
}

static int64_t resize_taps(const void *resize, int axis, int64_t out, int64_t *first, double *weights) {
    return dia_resize_taps(resize, axis, out, first, weights);
}

void dia_gl_lower_resize(dia_gl_lowering *lowering, const dia_node *node) {
    dia_resize resize = dia_resize_of(node);
    remap r = {"resize",
               resize_taps,
               &resize,
               node->outputs[0]->tensor,
               .blends = resize.mode != DIA_NEAREST,
               .fill = dia_gl_scalar(lowering, resize.extrapolation)};
    for (int axis = 0; axis < resize.rank; axis++)
        r.most_taps[axis] = dia_resize_keeps_axis(&resize, axis) ? 0 : dia_resize_max_taps(&resize, axis);
    lower_remap(lowering, &r);
}

static int64_t pad_taps(const void *padding, int axis, int64_t out, int64_t *first, double *weights) {
    (void)weights;
    int64_t source = dia_pad_source(padding, axis, out);
    *first = dia_max(source, 0);
    return source >= 0;
}

void dia_gl_lower_pad(dia_gl_lowering *lowering, const dia_node *node) {
    dia_padding padding = dia_padding_of(node);
    remap r = {"pad", pad_taps, &padding, node->outputs[0]->tensor, .fill = dia_gl_node_input(lowering, 2)};
    r.fill.tensor.rank = 0;
    for (int axis = 0; axis < r.result.rank; axis++)
        r.most_taps[axis] = padding.axes[axis].kept != r.result.shape[axis] || padding.axes[axis].first;
    lower_remap(lowering, &r);
}

static int64_t tile_taps(const void *x, int axis, int64_t out, int64_t *first, double *weights) {
    (void)weights;
    *first = out % ((const dia_tensor *)x)->shape[axis];
    return 1;
}

void dia_gl_lower_tile(dia_gl_lowering *lowering, const dia_node *node) {
    const dia_tensor *x = dia_node_input(node, 0);
    remap r = {"tile", tile_taps, x, node->outputs[0]->tensor};
    for (int axis = 0; axis < x->rank; axis++)
        r.most_taps[axis] = x->shape[axis] != r.result.shape[axis];
    lower_remap(lowering, &r);
}

static int64_t gather_taps(const void *node, int axis, int64_t out, int64_t *first, double *weights) {
    (void)weights;
    *first = dia_get_int(dia_node_input(node, 1), out);
    return dia_check_index(first, axis, dia_node_input(node, 0)->shape[axis], NULL) == DIA_OK;
}

/* The CPU reports a wrong index. */
const char *dia_gl_gather_objection(const dia_node *node) {
    const dia_tensor *indices = dia_node_input(node, 1);
    if (!indices->data)
        return "its indices are not constant";
    for (int64_t i = 0, count = dia_tensor_count(indices); i < count; i++)
        if (!gather_taps(node, dia_gather_axis(node), i, &(int64_t){0}, NULL))
            return "an index is out of range";
    return dia_gl_remap_objection(node);
}

void dia_gl_lower_gather(dia_gl_lowering *lowering, const dia_node *node) {
    int axis = dia_gather_axis(node);
    remap r = {"take", gather_taps, node, node->inputs[0]->tensor};
    r.result.shape[axis] = dia_tensor_count(dia_node_input(node, 1));
    r.most_taps[axis] = 1;
    lower_remap(lowering, &r);
}
