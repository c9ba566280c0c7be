/* Dropout and random draws, from the same bits as base/random.c gives. The host derives their few keys. */

#include "ops/random.h"
#include "cpu/axis_lines.h"
#include "gpu/lower/lowerings.h"
#include "gpu/lower/walk.h"
#include "gpu/program.h"
#include "ops/dropout.h"

#include <math.h>
#include <string.h>

static const char BITS[] =
    "fn folded(a: vec2u, n: u32) -> vec2u { return a ^ vec2u((a.x >> n) | (a.y << (32u - n)), a.y >> n); }\n"
    "fn mixed(a: vec2u) -> vec2u { let b = long_product(folded(a, 30u), vec2u(0x1ce4e5b9u, 0xbf58476du));\n"
    "return folded(long_product(folded(b, 27u), vec2u(0x133111ebu, 0x94d049bbu)), 31u); }\n"
    "fn random_bits(key: vec2u, i: i32) -> vec2u {\n"
    "return mixed(long_sum(key, mixed(long_product(long_of(i + 1), vec2u(0x7f4a7c15u, 0x9e3779b9u))))); }\n";

/* Before the key of each sample come the least 53 bits that keep an element, and the gain. */
enum { LEAST, GAIN, SAMPLES };

static dia_status derive_dropout(const dia_cpu_task *task) {
    const dia_node *node = task->params;
    dia_tensor inputs[DIA_DROPOUT_INPUTS] = {{0}};
    for (int i = DIA_DROPOUT_RATIO; i < node->input_count; i++)
        if (node->inputs[i])
            inputs[i] = (dia_tensor){task->data[i], dia_node_input(node, i)->dtype};
    dia_dropout dropout;
    DIA_TRY(dia_dropout_of(node, inputs, &dropout, task->error));
    uint64_t *words = task->data[node->input_count];
    uint32_t gain;
    memcpy(&gain, &(float){(float)(1 / (1 - dropout.ratio))}, sizeof gain);
    words[LEAST] = (uint64_t)ceil(dropout.ratio * 0x1p53);
    words[GAIN] = gain;
    for (int64_t i = 0; i < dia_node_input(node, 0)->shape[0]; i++)
        words[SAMPLES + i] = dia_dropout_sample(&dropout, i).bits;
    return DIA_OK;
}

static dia_status derive_stream(const dia_cpu_task *task) {
    *(uint64_t *)task->data[1] = dia_random_stream(task->params, task->data[0]).bits;
    return DIA_OK;
}

/* `count` words, which the host derives from the node's inputs from `first` on. */
static dia_cpu_view derive_keys(dia_lowering *lowering, const dia_node *node, dia_cpu_task_function *derive, int first,
                                int64_t count) {
    dia_cpu_view views[DIA_DROPOUT_INPUTS + 1] = {0};
    for (int i = first; i < node->input_count; i++)
        views[i] = dia_lower_dense_input(lowering, node->inputs[i], NULL);
    views[node->input_count] = dia_lower_temporary(lowering, &(dia_tensor){NULL, DIA_I64, 1, {count}}, NULL);
    dia_lower_step(lowering, &(dia_step_request){"random keys", derive, node, 0, views, node->input_count, 1, 1});
    if (lowering->graph->status == DIA_OK)
        lowering->steps[lowering->step_count - 1]->derives = true;
    return views[node->input_count];
}

/* Makes `v` of draw(key, i), for the thread's elements. `strides` number them. */
static void add_draws(const dia_gpu_walk *w, const dia_cpu_view *keys, const char *key, const int64_t *strides) {
    dia_shader *s = w->shader;
    dia_shader_define(s, BITS);
    dia_shader_read(s, "keys", keys, DIA_AS_WORDS);
    dia_shader_add(s, "let key = keys(%s); let i = %s; var v = vec4f(draw(key, i));\n", key,
                   dia_gpu_walk_offset(w, strides, 0));
    if (w->axis >= 0)
        dia_shader_add(s, "for (var k = 1; k < 4; k++) { v[k] = draw(key, i + k * %s); }\n",
                       dia_shader_int(s, strides[w->axis]));
}

bool dia_gpu_lower_dropout(dia_lowering *lowering, const dia_node *node) {
    const dia_tensor *out = dia_node_output(node, 0);
    if (!out || out->dtype != DIA_F32 || !out->rank || (dia_node_output(node, 1) && node->outputs[1]->uses))
        return false;
    dia_cpu_view keys = derive_keys(lowering, node, derive_dropout, DIA_DROPOUT_RATIO, SAMPLES + out->shape[0]);
    dia_cpu_view x = dia_lower_input(lowering, node->inputs[0]),
                 y = dia_lower_output_like(lowering, node->outputs[0], &x);
    dia_tensor elements = *out;
    elements.strides[0] = 0;
    dia_gpu_walk w;
    dia_shader *s = dia_gpu_walk_begin(&w, lowering, &y, 1, false);
    dia_shader_declare(s,
                       "fn draw(key: vec2u, i: i32) -> f32 { let bits = random_bits(key, i);\n"
                       "return f32(!long_less(vec2u((bits.x >> 11) | (bits.y << 21), bits.y >> 11), keys(%d))); }\n",
                       LEAST);
    add_draws(&w, &keys, dia_shader_format(s, "%d + %s", SAMPLES, w.positions[0]), elements.strides);
    dia_shader_add(s, "v *= bitcast<f32>(keys(%d).x); v *= %s;\n", GAIN, dia_gpu_walk_operand(&w, "x", &x));
    dia_gpu_walk_end(&w, "v", "dropout", 8);
    return true;
}

bool dia_gpu_lower_draws(dia_lowering *lowering, const dia_node *node) {
    if (dia_node_output(node, 0)->dtype != DIA_F32)
        return false;
    dia_cpu_view keys = derive_keys(lowering, node, derive_stream, 0, 1);
    dia_cpu_view y = dia_lower_dense_output(lowering, node->outputs[0], NULL);
    dia_gpu_walk w;
    dia_shader *s = dia_gpu_walk_begin(&w, lowering, &y, 0, false);
    dia_shader_define_functions(s);
    int bits = (int)dia_int_attribute(node, "bits", 24);
    dia_shader_declare(
        s,
        "fn draw(key: vec2u, i: i32) -> f32 {\n"
        "let pair = vec2f(random_bits(key, i >> 1) >> vec2u(%du)) * 0x1p-%df; return %s; }\n",
        32 - bits, bits,
        node->op == &dia_op_uniform_draws
            ? "pair[i & 1]"
            : "(sqrt(-2. * logarithm(1. - pair.xxxx)) * sine(6.28318531 * pair.yyyy, .5 * f32((i & 1) - 1))).x");
    add_draws(&w, &keys, "0", y.tensor.strides);
    dia_gpu_walk_end(&w, "v", "random draws", 10);
    return true;
}
