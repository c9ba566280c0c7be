/* Operators that cut tensors, rearrange them and join them. */

#include "gl/lower/lowerings.h"
#include "gl/shader.h"
#include "ops/lines.h"

void dia_gl_lower_view(dia_gl_lowering *lowering, const dia_node *node) {
    for (int i = 0; i < node->output_count; i++) {
        if (!dia_gl_needs_output(node, i))
            continue;
        dia_gl_view view = dia_gl_node_input(lowering, 0);
        view.offset += node->op->view(node, i, &view.tensor);
        dia_gl_set_output(lowering, i, &view);
    }
}

/* Channels that do not start on a texel come from two. What lies past a part's end, the next part overwrites. */
static void emit_channels(dia_gl_shader *shader, const dia_gl_tensor *part, int start) {
    static const char *const SHIFTED[] = {"", "a.w, b.xyz", "a.zw, b.xy", "a.yzw, b.x"};
    const dia_gl_layout *layout = &part->layout;
    int k = dia_gl_bind(shader, part), groups = (int)dia_ceil_div(layout->shape[1], 4);
    dia_gl_emit(shader, "{ int group = c1 - %i, groups = %i, step = %i, at = 0", start / 4, groups, layout->strides[1]);
    dia_gl_emit_place(shader, layout, 1U << 1);
    if (start % 4 == 0)
        dia_gl_emit(shader, ";\nif (group >= 0 && group < groups) v0 = f%d(at + group * step); }\n", k);
    else
        dia_gl_emit(shader,
                    ";\nif (group >= 0 && group <= groups) {\n"
                    "vec4 a = f%d(at + max(group - 1, 0) * step), b = f%d(at + min(group, groups - 1) * step);\n"
                    "v0 = mix(v0, vec4(%s), greaterThanEqual(group * 4 + ivec4(0, 1, 2, 3), ivec4(%d))); } }\n",
                    k, k, SHIFTED[start % 4], start % 4);
}

static void emit_part(dia_gl_shader *shader, const dia_gl_tensor *part, int axis, int start) {
    if (axis == 1) {
        emit_channels(shader, part, start);
        return;
    }
    dia_gl_emit(shader, "{ int at = c%d - %i;\nif (at >= 0 && at < %i) v0 = f%d(at * %i", axis, start,
                part->layout.shape[axis], dia_gl_bind(shader, part), part->layout.strides[axis]);
    dia_gl_emit_place(shader, &part->layout, 1U << axis);
    dia_gl_emit(shader, "); }\n");
}

/* With more parts than a shader has textures, each draw goes on from the last one's result. */
void dia_gl_lower_concat(dia_gl_lowering *lowering, const dia_node *node) {
    dia_tensor like = dia_gl_with_rank(dia_node_output(node, 0), 2);
    int axis = dia_axis_attribute(node, 0) + like.rank - dia_node_output(node, 0)->rank;
    dia_gl_view y = dia_gl_node_input(lowering, 0);
    for (int next = 1; next < node->input_count;) {
        dia_gl_tensor parts[DIA_GL_MAX_SAMPLERS] = {dia_gl_laid_out(lowering, &y)};
        int count = 1;
        for (like.shape[axis] = parts[0].layout.shape[axis]; next < node->input_count && count < DIA_GL_MAX_SAMPLERS;
             count++) {
            dia_gl_view part = dia_gl_node_input(lowering, next++);
            parts[count] = dia_gl_laid_out(lowering, &part);
            like.shape[axis] += parts[count].layout.shape[axis];
        }
        dia_gl_shader shader;
        dia_gl_begin(&shader, lowering, &like, 1);
        for (int i = 0, start = 0; i < count; start += parts[i++].layout.shape[axis])
            emit_part(&shader, &parts[i], axis, start);
        dia_gl_tensor joined = dia_gl_end(&shader, "concat");
        y = dia_gl_view_of(&joined);
    }
    dia_gl_set_output(lowering, 0, &y);
}
