/* The functions through which a shader reads and writes its views. Each buffer is bound once, whatever views it has, as
 * an array of cells: vectors or floats for float32, and words for any other type. */

#include "gpu/shader_state.h"

#include "tensor/element.h"

#include <inttypes.h>

typedef struct cells {
    const char *type;
    int bytes;
    bool is_written, is_atomic;
} cells;

/* Rounds to nearest, and flushes what float32 holds only as a denormal. */
static const char DOUBLES[] = "fn from_double(low: u32, high: u32) -> f32 { let minus = high & 0x80000000u; let scale "
                              "= i32((high >> 20) & 2047u) - 896;\n"
                              "if (scale <= 0) { return bitcast<f32>(minus); }\n"
                              "if (scale >= 255) { return bitcast<f32>(minus | 0x7f800000u | select(0u, 0x400000u, "
                              "scale == 1151 && ((high << 12) | low) != 0u)); }\n"
                              "return bitcast<f32>(minus | (((u32(scale) << 23) | ((high & 0xfffffu) << 3) | (low >> "
                              "29)) + ((low >> 28) & 1u))); }\n"
                              "fn to_double(v: f32) -> vec2u { let bits = bitcast<u32>(v); let scale = (bits >> 23) & "
                              "255u; let minus = bits & 0x80000000u;\n"
                              "if (scale == 0u) { return vec2u(0u, minus); }\n"
                              "return vec2u(bits << 29, minus | (select(scale + 896u, 2047u, scale == 255u) << 20) | "
                              "((bits & 0x7fffffu) >> 3)); }\n";

/* A float is truncated to 64 bits, where it saturates, and NaN gives 0. The other way it is rounded once. */
static const char LONGS[] =
    "fn long_of(a: i32) -> vec2u { return bitcast<vec2u>(vec2i(a, a >> 31)); }\n"
    "fn long_negative(a: vec2u) -> vec2u { return vec2u(0u - a.x, ~a.y + u32(a.x == 0u)); }\n"
    "fn long_sum(a: vec2u, b: vec2u) -> vec2u { let s = a + b; return vec2u(s.x, s.y + u32(s.x < a.x)); }\n"
    "fn long_less(a: vec2u, b: vec2u) -> bool { return select(i32(a.y) < i32(b.y), a.x < b.x, a.y == b.y); }\n"
    "fn long_product(a: vec2u, b: vec2u) -> vec2u {\n"
    "let p = vec2u(a.x & 0xffffu, a.x >> 16).xyxy * vec2u(b.x & 0xffffu, b.x >> 16).xxyy;\n"
    "let middle = (p.x >> 16) + (p.y & 0xffffu) + p.z;\n"
    "return vec2u(a.x * b.x, p.w + (p.y >> 16) + (middle >> 16) + a.x * b.y + a.y * b.x); }\n"
    "fn from_word(a: u32) -> f32 { return f32(a >> 16) * 65536. + f32(a & 0xffffu); }\n"
    "fn from_long(a: vec2u) -> f32 { let is_minus = i32(a.y) < 0; let m = select(a, long_negative(a), is_minus);\n"
    "let n = countLeadingZeros(m.y); let top = (m.y << n) | ((m.x >> 1) >> (31u - n)) | u32((m.x << n) != 0u);\n"
    "let size = select(from_word(top) * bitcast<f32>((159u - n) << 23), from_word(m.x), m.y == 0u);\n"
    "return select(size, -size, is_minus); }\n"
    "fn to_long(v: f32) -> vec2u { let size = bitcast<u32>(v) & 0x7fffffffu; let high = floor(abs(v) * 0x1p-32f);\n"
    "let m = select(vec2u(vec2f(abs(v) - high * 0x1p32f, high)), vec2u(~0u, 0x7fffffffu), size >= 0x5f000000u);\n"
    "return select(select(m, select(long_negative(m), ~m, size >= 0x5f000000u), v < 0.), vec2u(), size > 0x7f800000u); "
    "}\n";

/* How pack2x16float() rounds and overflows is left open. */
static const char HALVES[] =
    "fn to_half(v: f32) -> u32 { let size = bitcast<u32>(v) & 0x7fffffffu;\n"
    "var h = min((size - 0x37fff001u + ((size >> 13) & 1u)) >> 13, 0x7c00u);\n"
    "h = select(select(h, 0x7e00u, size > 0x7f800000u), u32(round(abs(v) * 0x1p24f)), size < 0x38800000u);\n"
    "return h | ((bitcast<u32>(v) >> 16) & 0x8000u); }\n";

/* A remainder counts in units of the last place, which are signed, and half as large below a power of two. */
static const char REMAINDERS[] =
    "fn last_place(high: u32) -> f32 { let scale = (high >> 20) & 2047u;\n"
    "return select(0., bitcast<f32>((high & 0x80000000u) | ((scale - 948u) << 23)), scale > 948u && scale < 1151u); }\n"
    "fn remainder_of(low: u32, high: u32) -> f32 { return f32(extractBits(i32(low), 0u, 29u)) * last_place(high); }\n"
    "fn with_remainder(low: u32, high: u32, v: f32) -> vec2u { let place = last_place(high);\n"
    "if (place == 0. || !(abs(v) < abs(place) * 1e9)) { return vec2u(low, high); }\n"
    "var n = i32(v / place); n *= select(1, 2, n < 0 && (low | (high << 12)) == 0u); let sum = low + u32(n);\n"
    "return vec2u(sum, high + u32(n >> 31) + u32(sum < low)); }\n";

static int first_view_of(const dia_shader *shader, int view) {
    int first = 0;
    while (shader->views[first].view.buffer != shader->views[view].view.buffer)
        first++;
    return first;
}

static cells cells_of(const dia_shader *shader, int first) {
    bool are_vectors = true, is_written = false;
    for (int i = first; i < shader->view_count; i++)
        if (first_view_of(shader, i) == first) {
            are_vectors &= shader->views[i].access == DIA_AS_VECTORS;
            is_written |= shader->views[i].is_written;
        }
    dia_dtype dtype = shader->views[first].view.tensor.dtype;
    if (dtype == DIA_F32)
        return (cells){are_vectors ? "vec4f" : "f32", are_vectors ? 16 : 4, is_written};
    return (cells){"u32", 4, is_written, is_written && !are_vectors && dia_dtype_size(dtype) < 4};
}

/* Declares get_N(cell) and, if it is written, put_N(cell, value). For narrow types that also takes the bits to change.
 */
static void declare_buffer(dia_shader *shader, int first, cells c, int binding, int pages) {
    int64_t page = dia_gpu_abilities_of(shader->lowering)->page_bytes / c.bytes;
    for (int p = 0; p < pages; p++)
        dia_shader_declare(shader, "@group(0) @binding(%d) var<storage, %s> page_%d: array<%s>;\n", binding + p + 1,
                           c.is_written ? "read_write" : "read", binding + p, c.is_atomic ? "atomic<u32>" : c.type);
    for (int puts = 0; puts <= c.is_written; puts++) {
        if (puts)
            dia_shader_declare(shader, "fn put_%d(cell: i32, v: %s%s) { ", first, c.type,
                               c.is_atomic ? ", mask: u32" : "");
        else
            dia_shader_declare(shader, "fn get_%d(cell: i32) -> %s { ", first, c.type);
        for (int p = pages - 1; p >= 0; p--) {
            const char *cell = dia_shader_format(shader, "page_%d[cell - %" PRId64 "]", binding + p, p * page);
            if (p)
                dia_shader_declare(shader, "if (cell >= %" PRId64 ") { ", p * page);
            if (puts && c.is_atomic)
                dia_shader_declare(shader, "atomicAnd(&%s, ~mask); atomicOr(&%s, v & mask); return; }\n", cell, cell);
            else if (puts)
                dia_shader_declare(shader, "%s = v; return; }\n", cell);
            else
                dia_shader_declare(shader, c.is_atomic ? "return atomicLoad(&%s); }\n" : "return %s; }\n", cell);
        }
    }
}

static const char *kind_of(dia_dtype dtype) {
    return dtype == DIA_F32                                                     ? "f32"
           : dia_is_unsigned(dtype) || dia_is_float(dtype) || dtype == DIA_BOOL ? "u32"
                                                                                : "i32";
}

/* The element e of buffer N, as something that converts to the access's type. */
static const char *loading(dia_shader *shader, int n, dia_dtype dtype, dia_shader_access access) {
    int bits = 8 * (int)dia_dtype_size(dtype);
    const char *kind = kind_of(dtype);
    if (bits == 64)
        return dia_shader_format(shader,
                                 access == DIA_AS_WORDS      ? "get_%d(2 * e), get_%d(2 * e + 1)"
                                 : dtype == DIA_F64          ? "from_double(get_%d(2 * e), get_%d(2 * e + 1))"
                                 : access == DIA_AS_INTEGERS ? "get_%d(2 * e)"
                                                             : "from_long(vec2u(get_%d(2 * e), get_%d(2 * e + 1)))",
                                 n, n);
    if (dtype == DIA_F16 && access != DIA_AS_WORDS)
        return dia_shader_format(shader, "unpack2x16float(get_%d(e >> 1))[e & 1]", n);
    /* A device may round twice in converting 2^31 or more, and rounds a sum once. */
    if (dtype == DIA_U32 && access != DIA_AS_WORDS && access != DIA_AS_INTEGERS)
        return dia_shader_format(shader, "f32(u32(get_%d(e)) >> 16) * 65536. + f32(u32(get_%d(e)) & 0xffffu)", n, n);
    const char *own = bits == 32 ? dia_shader_format(shader, "%s(get_%d(e))", kind, n)
                                 : dia_shader_format(shader, "extractBits(%s(get_%d(e >> %d)), u32(e * %d) & 31u, %du)",
                                                     kind, n, 16 / bits, bits, bits);
    return access != DIA_AS_WORDS ? own : dia_shader_format(shader, *kind == 'i' ? "long_of(%s)" : "%s, 0u", own);
}

/* The words that stand for `v` in a type other than float32. */
static const char *words_of(dia_shader *shader, const char *v, dia_dtype dtype, dia_shader_access access) {
    if (dtype == DIA_BOOL)
        return dia_shader_format(shader,
                                 access == DIA_AS_WORDS ? "vec2u(u32(any(%s != vec2u())))"
                                                        : "vec2u(u32((bitcast<u32>(f32(%s)) << 1) != 0u))",
                                 v);
    return dia_shader_format(shader,
                             access == DIA_AS_WORDS      ? "%s"
                             : dtype == DIA_F64          ? "to_double(f32(%s))"
                             : dtype == DIA_F16          ? "vec2u(to_half(f32(%s)))"
                             : access == DIA_AS_INTEGERS ? "long_of(%s)"
                                                         : "to_long(%s)",
                             v);
}

/* Statements that store v there. */
static const char *storing(dia_shader *shader, int n, dia_dtype dtype, dia_shader_access access) {
    int bits = 8 * (int)dia_dtype_size(dtype);
    if (dtype == DIA_F32)
        return dia_shader_format(shader, "put_%d(e, f32(v));", n);
    const char *words = words_of(shader, "v", dtype, access);
    if (bits == 64)
        return dia_shader_format(shader, "let w = %s; put_%d(2 * e, w.x); put_%d(2 * e + 1, w.y);", words, n, n);
    if (bits == 32)
        return dia_shader_format(shader, "put_%d(e, %s.x);", n, words);
    return dia_shader_format(shader, "let at = u32(e * %d) & 31u; put_%d(e >> %d, %s.x << at, %du << at);", bits, n,
                             16 / bits, words, (1 << bits) - 1);
}

static void declare_view(dia_shader *shader, const dia_shader_view *v, int n, cells c) {
    static const char *const TYPES[] = {"f32", "i32", "vec4f", "vec2u", "f32"};
    const char *type = TYPES[v->access], *load, *store;
    const char *offset = v->view.offset ? dia_shader_int(shader, v->view.offset) : "0";
    dia_dtype dtype = v->view.tensor.dtype;
    if (v->access != DIA_AS_WORDS && dtype != DIA_F32 && dia_is_float(dtype))
        dia_shader_define(shader, dtype == DIA_F64 ? DOUBLES : HALVES);
    else if (dtype != DIA_F32 && (v->access != DIA_AS_INTEGERS || v->is_written))
        dia_shader_define(shader, LONGS);
    if (v->access == DIA_AS_REMAINDERS) {
        dia_shader_define(shader, REMAINDERS);
        const char *words = dia_shader_format(shader, "get_%d(2 * e), get_%d(2 * e + 1)", n, n);
        load = dia_shader_format(shader, "remainder_of(%s)", words);
        store = dia_shader_format(shader, "let w = with_remainder(%s, v); put_%d(2 * e, w.x); put_%d(2 * e + 1, w.y);",
                                  words, n, n);
    } else if (v->access != DIA_AS_VECTORS) {
        load = loading(shader, n, dtype, v->access);
        store = storing(shader, n, dtype, v->access);
    } else if (dtype != DIA_F32) {
        load = dia_shader_format(shader, "(vec4<%s>(vec4u(get_%d(e >> 2))) << vec4u(24, 16, 8, 0)) >> vec4u(24)",
                                 kind_of(dtype), n);
        store = dia_shader_format(
            shader, "var w = 0u; for (var k = 3; k >= 0; k--) { w = (w << 8) | (%s.x & 255u); } put_%d(e >> 2, w%s);",
            words_of(shader, "v[k]", dtype, DIA_AS_FLOATS), n, c.is_atomic ? ", ~0u" : "");
    } else if (c.bytes == 16) {
        load = dia_shader_format(shader, "get_%d(e >> 2)", n);
        store = dia_shader_format(shader, "put_%d(e >> 2, v);", n);
    } else {
        load = dia_shader_format(shader, "get_%d(e), get_%d(e + 1), get_%d(e + 2), get_%d(e + 3)", n, n, n, n);
        store = dia_shader_format(shader, "put_%d(e, v.x); put_%d(e + 1, v.y); put_%d(e + 2, v.z); put_%d(e + 3, v.w);",
                                  n, n, n, n);
    }
    dia_shader_declare(shader, "fn %s(i: i32) -> %s { let e = %s + i; return %s(%s); }\n", v->name, type, offset, type,
                       load);
    if (v->is_written)
        dia_shader_declare(shader, "fn set_%s(i: i32, v: %s) { let e = %s + i; %s }\n", v->name, type, offset, store);
}

void dia_shader_bind(dia_shader *shader, dia_gpu_shader_step *step) {
    const dia_gpu_abilities *abilities = dia_gpu_abilities_of(shader->lowering);
    dia_gpu_binding bindings[DIA_GPU_MAX_BINDINGS];
    for (int i = 0; i < shader->view_count; i++) {
        int first = first_view_of(shader, i);
        cells c = cells_of(shader, first);
        int64_t pages = first == i ? dia_gpu_page_count(abilities, shader->views[i].view.buffer->span.bytes) : 0;
        if (step->binding_count + pages > abilities->bindings) {
            dia_gpu_refuse(shader->lowering, "its tensors need more bindings than the GPU has");
            return;
        }
        if (pages)
            declare_buffer(shader, first, c, step->binding_count, (int)pages);
        for (int page = 0; page < pages; page++) {
            step->written |= (unsigned)c.is_written << step->binding_count;
            bindings[step->binding_count++] = (dia_gpu_binding){i, page};
        }
        declare_view(shader, &shader->views[i], first, c);
    }
    dia_graph *graph = shader->lowering->graph;
    step->bindings =
        dia_graph_check(graph, dia_arena_copy(&graph->arena, bindings, (size_t)step->binding_count, sizeof *bindings));
}
