/* An output's length is a staircase over the input's, with gaps where the model takes no such length. Its slope is the
 * model's factor, and its distance from a line through zero is what the borders lose. */
#include "sound/session.h"

enum {
    USUAL_LENGTH = 15360, /* 2^10 * 15, which most strides divide. */
    LONGEST_PERIOD = 1 << 16,
    MOST_PADDING = 1 << 17,
    MOST_ODD_PADDING = 1 << 12,
    LEAST_AUDIBLE_RATE = 4000,
    MOST_DECIMATION = 12
};

static const int USUAL_RATES[] = {8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000, 88200, 96000};

typedef struct prober {
    dia_sound_session *session;
    size_t output;
    dia_probe latest; /* That succeeded. */
    bool is_out_of_memory;
} prober;

/* Any failure but that of memory only says that the model does not take the length. */
static bool probe(prober *p, int64_t length, dia_tensor *piece) {
    if (p->latest.output.rank == DIA_FREE) /* Data decides the shape, so no other length will show one. */
        return false;
    dia_status status =
        p->is_out_of_memory ? DIA_ERROR_MEMORY : dia_probe_length(p->session, length, p->output, &p->latest);
    p->is_out_of_memory = status == DIA_ERROR_MEMORY;
    if (p->latest.output.rank == DIA_FREE)
        return false;
    *piece = p->latest.output;
    return status == DIA_OK && dia_tensor_count(piece) > 0;
}

/* The positions that a length gives along an axis, or 0. */
static int64_t positions(prober *p, int64_t length, int axis) {
    dia_tensor piece;
    return probe(p, length, &piece) && axis < piece.rank ? piece.shape[axis] : 0;
}

static int64_t common_divisor(int64_t a, int64_t b) {
    return b ? common_divisor(b, a % b) : a;
}

/* The largest divisor that a product of strides could be. */
static int64_t smooth_part(int64_t number) {
    int64_t part = 1;
    for (int64_t prime = 2; prime <= 13; prime++)
        for (; number % prime == 0; number /= prime)
            part *= prime;
    return part;
}

/* Tries first what rounding `least` up to a multiple of some strides would give, counted from a length that is known to
 * suit, and only then the lengths between. */
static bool search(prober *p, const dia_timing *timing, int64_t least, int64_t needed, int64_t *length,
                   dia_tensor *piece) {
    int64_t origin = timing->tight - dia_round_up(timing->tight, timing->period);
    for (int pass = 0; pass < 2; pass++)
        for (int64_t padding = 0; padding < (pass ? MOST_ODD_PADDING : MOST_PADDING); padding++) {
            *length = least + padding;
            if ((smooth_part(*length - origin) > padding) != pass && probe(p, *length, piece) &&
                (timing->axis < 0 || piece->shape[timing->axis] >= needed))
                return true;
        }
    return false;
}

dia_status dia_find_length(dia_sound_session *self, const dia_sound_request *request, int64_t least, int64_t needed,
                           int64_t *length, dia_tensor *piece) {
    prober p = {self, request->output};
    const dia_timing *timing = &request->timing;
    *length = timing->fixed;
    bool is_found =
        timing->fixed ? probe(&p, *length, piece) : timing->tight && search(&p, timing, least, needed, length, piece);
    return is_found ? DIA_OK : p.is_out_of_memory ? DIA_ERROR_MEMORY : DIA_ERROR_SHAPE;
}

/* The one axis along which `longer` is so, or -1. */
static int growing_axis(const dia_tensor *piece, const dia_tensor *longer) {
    int found = -1, count = 0;
    for (int axis = 0; piece->rank == longer->rank && axis < piece->rank; axis++)
        if (longer->shape[axis] != piece->shape[axis]) {
            found = axis;
            count++;
        }
    return count == 1 && longer->shape[found] > piece->shape[found] ? found : -1;
}

static void set_factor(dia_timing *timing, int axis, int64_t out, int64_t in) {
    int64_t divisor = common_divisor(out, in);
    timing->axis = axis;
    timing->up = out / divisor;
    timing->down = in / divisor;
}

/* A step that is no period mimics one a few times, but not over a long way. A model may have a greatest length. */
static bool is_period(prober *p, dia_timing *timing, const dia_tensor *piece, int64_t step) {
    dia_tensor longer;
    int axis = probe(p, timing->tight + step, &longer) ? growing_axis(piece, &longer) : -1;
    if (axis < 0)
        return false;
    int64_t growth = longer.shape[axis] - piece->shape[axis], far = (LONGEST_PERIOD / step + 2) | 1;
    if (positions(p, timing->tight + 2 * step, axis) != piece->shape[axis] + 2 * growth)
        return false;
    int64_t reached = positions(p, timing->tight + far * step, axis);
    if (reached && reached != piece->shape[axis] + far * growth)
        return false;
    set_factor(timing, axis, growth, step);
    timing->period = step;
    return true;
}

/* What a stride drops or adds is at the end, and is no border. So this moves along the stair: to its start if strides
 * only drop, and otherwise to the length whose loss is nearest to none. */
static void find_loss(prober *p, dia_timing *timing, int64_t out) {
    bool rounds_down = p->latest.rounds_down;
    int64_t lost = timing->tight * timing->up - out * timing->down, direction = rounds_down || lost > 0 ? -1 : 1;
    int64_t near = 0, far = rounds_down ? timing->period : dia_min(dia_abs(lost) / timing->up + 1, timing->period);
    while (far - near > 1) {
        int64_t middle = (near + far) / 2, length = timing->tight + direction * middle;
        *(length > 0 && positions(p, length, timing->axis) == out ? &near : &far) = middle;
    }
    timing->tight += direction * near;
    timing->lost = lost + direction * near * timing->up;
    /* A fractional factor rounds its lengths. */
    if (timing->up > 1 && timing->down > 1 && dia_abs(timing->lost) <= dia_max(timing->up, timing->down))
        timing->lost = 0;
}

/* A graph that holds its length in constants shows one pair of lengths, which does not tell a factor from a border. */
static void guess_factor(const dia_sound_session *self, dia_sound_form form, dia_timing *timing,
                         const dia_tensor *piece) {
    int axis = dia_time_axis(piece->rank, piece->shape);
    if (!dia_is_waveform(piece, axis))
        return;
    int64_t in = timing->fixed, out = piece->shape[axis], rate = self->lead->sample_rate;
    bool is_exact = out % in == 0;
    if (!is_exact && form == DIA_SOUND_VALUES)
        return;
    is_exact |= in % out == 0 && in / out <= MOST_DECIMATION;
    for (int i = 0; i < DIA_COUNT_OF(USUAL_RATES); i++)
        is_exact |= out * rate == in * USUAL_RATES[i];
    if (is_exact)
        set_factor(timing, axis, out, in);
    else if (self->options.output_rate != DIA_FREE)
        set_factor(timing, axis, self->options.output_rate, rate);
    else if (2 * out > in) /* Transposed convolutions may add a rim. */
        set_factor(timing, axis, out % in <= in / 16 ? out / in : out / in + 1, 1);
    timing->lost = timing->axis < 0 ? 0 : in * timing->up - out * timing->down;
}

static bool find_base(prober *p, dia_timing *timing, dia_tensor *piece) {
    const dia_waveform_port *port = &p->session->lead->port;
    const int64_t likely[] = {port->like.shape[port->time], USUAL_LENGTH, dia_sound_length(p->session)};
    int64_t length = 0;
    for (int i = 0; !length && i < DIA_COUNT_OF(likely); i++)
        length = likely[i] > 0 && probe(p, likely[i], piece) ? likely[i] : 0;
    if (!length && (likely[0] > 0 || !search(p, timing, USUAL_LENGTH, 0, &length, piece)))
        return false;
    timing->tight = length;
    timing->fixed = dia_declares_length(p->session, length + 1) ? 0 : likely[0] > 0 ? likely[0] : length;
    return true;
}

static void measure(prober *p, dia_sound_form form, dia_timing *timing, dia_tensor *piece) {
    if (!find_base(p, timing, piece))
        return;
    int64_t base = timing->tight;
    dia_tensor longer;
    bool doubles = probe(p, 2 * base, &longer);
    int axis = doubles ? growing_axis(piece, &longer) : -1;
    /* Far out, even a model that pads to whole chunks has grown. */
    if (doubles && axis < 0 && (!probe(p, 9 * base, &longer) || growing_axis(piece, &longer) < 0))
        return;
    /* Most models are plainly in proportion, and only windows need their period. */
    int64_t out = axis < 0 ? 0 : piece->shape[axis];
    if (out && !timing->fixed && longer.shape[axis] == 2 * out && (out % base == 0 || base % out == 0)) {
        set_factor(timing, axis, out, base);
        return;
    }
    bool may_be_constant = !doubles && timing->fixed;
    for (int64_t step = 1; step <= LONGEST_PERIOD; step += may_be_constant ? step : 1)
        if (smooth_part(step) == step && is_period(p, timing, piece, step)) {
            find_loss(p, timing, piece->shape[timing->axis]);
            return;
        }
    if (!doubles) {
        timing->fixed = base;
        guess_factor(p->session, form, timing, piece);
    }
}

dia_status dia_find_timing(dia_sound_session *self, dia_sound_request *request) {
    dia_timing *timing = &request->timing;
    if (timing->is_known)
        return DIA_OK;
    *timing = (dia_timing){.axis = -1, .up = 1, .down = 1, .period = 1};
    prober p = {self, request->output};
    dia_tensor piece = {0};
    measure(&p, request->form, timing, &piece);
    /* Borders are taken to be equal, and a decimating filter to be centred on the sample that it keeps. */
    timing->shift = (timing->lost + (timing->lost > 0 && timing->down > timing->up)) / 2;
    timing->is_sound = dia_is_waveform(&piece, timing->axis) &&
                       (timing->down <= MOST_DECIMATION * timing->up ||
                        self->lead->sample_rate * timing->up >= LEAST_AUDIBLE_RATE * timing->down);
    timing->is_known = timing->tight && !p.is_out_of_memory;
    return p.is_out_of_memory ? DIA_ERROR_MEMORY : DIA_OK;
}
