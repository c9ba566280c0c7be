/* If and Loop, and what all operators with subgraphs share. */

#include "graph/subgraph.h"
#include "base/integers.h"
#include "onnx/importer.h"
#include "onnx/upgrade.h"
#include "ops/control.h"
#include "ops/ops.h"

static Onnx__GraphProto *find_graph(const dia_nesting *nesting, const char *attribute) {
    for (size_t i = 0; i < nesting->proto->n_attribute; i++)
        if (!strcmp(dia_proto_text(nesting->proto->attribute[i]->name), attribute))
            return nesting->proto->attribute[i]->g;
    return NULL;
}

static dia_status status_of(const dia_nesting *nesting) {
    return dia_graph_status(nesting->importer->graph, nesting->importer->error);
}

/* A free size counts as 0, and a free rank as none. */
static dia_status read_declared(dia_importer *importer, const Onnx__ValueInfoProto *proto, dia_tensor *declared) {
    dia_tensor_info info;
    DIA_TRY(dia_declare(importer, proto, false, &info));
    *declared = (dia_tensor){NULL, info.dtype, (int)dia_max(info.rank, 0)};
    for (int axis = 0; axis < declared->rank; axis++)
        declared->shape[axis] = dia_max(info.shape[axis], 0);
    return DIA_OK;
}

/* As in the main graph, an initialiser that is also listed as an input is none. */
static dia_status bind_inputs(const dia_nesting *nesting, dia_scope *scope, const Onnx__GraphProto *proto,
                              dia_value *const *inputs, int count) {
    int found = 0;
    for (size_t i = 0; i < proto->n_input; i++) {
        const char *name = dia_proto_text(proto->input[i]->name);
        const dia_binding *known = dia_scope_find(scope, name);
        if ((known && known->value->tensor.data) || found++ >= count)
            continue;
        inputs[found - 1]->name = name;
        DIA_TRY(dia_scope_bind(nesting->importer, scope, name, (dia_binding){inputs[found - 1], -1}));
    }
    if (found != count)
        dia_draft_fail(nesting->draft, "its subgraph has %d inputs, expected %d", found, count);
    return status_of(nesting);
}

static dia_status fill_body(const dia_nesting *nesting, dia_scope *scope, Onnx__GraphProto *proto,
                            dia_value *const *inputs, int count, dia_body *body) {
    dia_importer *importer = nesting->importer;
    DIA_TRY(dia_import_initialisers(importer, scope, proto));
    DIA_TRY(bind_inputs(nesting, scope, proto, inputs, count));
    DIA_TRY(dia_import_nodes(importer, scope, proto->node, proto->n_node));
    for (size_t i = 0; i < proto->n_output; i++) {
        dia_tensor declared;
        DIA_TRY(read_declared(importer, proto->output[i], &declared));
        dia_value *value = dia_scope_use(importer, scope, proto->output[i]->name);
        if (!value)
            dia_draft_fail(nesting->draft, "nothing defines its subgraph's output \"%.100s\"", proto->output[i]->name);
        dia_subgraph_output(importer->graph, body, value, &declared);
    }
    return status_of(nesting);
}

dia_status dia_import_subgraph(const dia_nesting *nesting, const char *attribute, dia_value *const *inputs, int count,
                               dia_body *body) {
    dia_graph *graph = nesting->importer->graph;
    Onnx__GraphProto *proto = find_graph(nesting, attribute);
    if (!proto)
        dia_draft_fail(nesting->draft, "attribute \"%s\" is required, and must be a graph", attribute);
    const char *path =
        dia_graph_check(graph, dia_arena_format(&graph->arena, "%s/%s", nesting->draft->node.name, attribute));
    if (!proto || !path)
        return status_of(nesting);
    if (nesting->scope->depth == nesting->importer->options->max_nesting)
        return dia_fail(nesting->importer->error, DIA_ERROR_LIMIT,
                        "subgraph \"%.200s\" lies deeper than `max_nesting`, which is %d", path, nesting->scope->depth);
    dia_arena arena = dia_arena_make(&graph->arena.allocator);
    dia_scope scope = *nesting->scope;
    scope.arena = &arena;
    scope.names = (dia_map){0};
    scope.outer = nesting->scope;
    scope.path = path;
    scope.depth++;
    dia_status status = fill_body(nesting, &scope, proto, inputs, count, body);
    dia_arena_clear(&arena);
    return status;
}

dia_status dia_set_results(const dia_nesting *nesting, dia_value *const *results, int count) {
    dia_node *node = &nesting->draft->node;
    if (node->output_count > count)
        dia_draft_fail(nesting->draft, "it has %d outputs, and its subgraph gives %d", node->output_count, count);
    DIA_TRY(status_of(nesting));
    for (int i = 0; i < node->output_count; i++)
        if (node->outputs[i]) {
            results[i]->name = node->outputs[i]->name;
            node->outputs[i] = results[i];
        }
    return DIA_OK;
}

/* A node without outputs has no effect, and is left out. */
static dia_value **add_nested(dia_draft *draft, const dia_node *pattern) {
    const dia_node *node = pattern->output_count > 0 ? dia_add_with_subgraphs(draft->graph, pattern) : NULL;
    if (node)
        dia_mark_containers(node);
    return node ? node->outputs : NULL;
}

static dia_status import_if(const dia_nesting *nesting) {
    static const char *const BRANCHES[] = {[DIA_THEN] = "then_branch", [DIA_ELSE] = "else_branch"};
    dia_draft *draft = nesting->draft;
    dia_body bodies[DIA_COUNT_OF(BRANCHES)];
    if (draft->node.input_count != 1)
        dia_draft_fail(draft, "expected 1 input, found %d", draft->node.input_count);
    for (int k = 0; k < DIA_COUNT_OF(BRANCHES); k++) {
        dia_open_subgraph(draft->graph, &bodies[k]);
        dia_status status = dia_import_subgraph(nesting, BRANCHES[k], NULL, 0, &bodies[k]);
        dia_close_subgraph(draft->graph, &bodies[k]);
        DIA_TRY(status);
    }
    int count = bodies[DIA_THEN].output_count;
    if (count != bodies[DIA_ELSE].output_count)
        dia_draft_fail(draft, "its branches have %d and %d outputs", count, bodies[DIA_ELSE].output_count);
    dia_node pattern = {&dia_op_if,      draft->node.name, NULL, 1, count, draft->node.inputs,
                        .body_count = 2, .bodies = bodies};
    return dia_set_results(nesting, add_nested(draft, &pattern), count);
}

void dia_open_loop(dia_graph *graph, dia_body *body, dia_value *const *initial, int count) {
    dia_open_subgraph(graph, body);
    dia_subgraph_input(graph, body, "turn", &(dia_tensor){.dtype = DIA_I64});
    dia_subgraph_input(graph, body, "condition", &(dia_tensor){.dtype = DIA_BOOL});
    for (int i = 0; i < count && graph->status == DIA_OK && initial[i]; i++) {
        dia_value *input = dia_subgraph_input(graph, body, initial[i]->name, NULL);
        if (input) {
            input->is_sequence = initial[i]->is_sequence;
            input->is_optional = initial[i]->is_optional;
        }
    }
}

dia_value **dia_close_loop(dia_draft *draft, dia_body *body, dia_value **operands) {
    dia_close_subgraph(draft->graph, body);
    if (body->output_count < body->input_count - 1)
        dia_draft_fail(draft, "its subgraph has %d outputs, too few for what it carries", body->output_count);
    return add_nested(draft, &(dia_node){&dia_op_loop, draft->node.name, NULL, body->input_count,
                                         body->output_count - 1, operands, .body_count = 1, .bodies = body});
}

/* A body may declare the turn and the condition as lists of one. */
static dia_status follow_declared_ranks(const dia_nesting *nesting, const dia_body *body) {
    const Onnx__GraphProto *proto = find_graph(nesting, "body");
    for (size_t i = 0; proto && i < proto->n_input && i < DIA_LOOP_CARRIED; i++) {
        dia_tensor declared, *own = &body->inputs[i]->tensor;
        DIA_TRY(read_declared(nesting->importer, proto->input[i], &declared));
        *own = dia_tensor_dense(own->dtype, declared.rank == 1, (int64_t[]){1}, NULL);
    }
    return DIA_OK;
}

static dia_status import_loop(const dia_nesting *nesting) {
    dia_draft *draft = nesting->draft;
    int carried = (int)dia_max(draft->node.input_count - DIA_LOOP_CARRIED, 0);
    dia_value **initial = draft->node.inputs + DIA_LOOP_CARRIED;
    for (int i = 0; i < carried; i++)
        if (!initial[i])
            dia_draft_fail(draft, "input %d is required, but is omitted", DIA_LOOP_CARRIED + i);
    dia_body body;
    dia_open_loop(draft->graph, &body, initial, carried);
    DIA_TRY(status_of(nesting));
    DIA_TRY(follow_declared_ranks(nesting, &body));
    DIA_TRY(dia_import_subgraph(nesting, "body", body.inputs, body.input_count, &body));
    return dia_set_results(nesting, dia_close_loop(draft, &body, draft->node.inputs), body.output_count - 1);
}

dia_nesting_importer *dia_find_nesting_importer(const char *type) {
    static const struct {
        const char *type;
        dia_nesting_importer *import;
    } IMPORTERS[] = {
        {"If", import_if}, {"Loop", import_loop}, {"Scan", dia_import_scan}, {"SequenceMap", dia_import_sequence_map}};
    for (int i = 0; i < DIA_COUNT_OF(IMPORTERS); i++)
        if (!strcmp(IMPORTERS[i].type, type))
            return IMPORTERS[i].import;
    return NULL;
}
