#ifndef DIA_TESTS_KERNELS_HARNESS_H
#define DIA_TESTS_KERNELS_HARNESS_H

/* Checks tuned kernels against plain twins. A file in this folder registers its own checks:
 *
 *   KERNEL_CHECK(scale) {
 *       for (int count = 0; count < 40; count++) {
 *           begin_case("%d floats", count);
 *           float *in = guarded_floats(count), *out = guarded_floats(count);
 *           kernels->scale(out, in, 2, count);
 *           for (int i = 0; i < count; i++)
 *               expect_close(out[i], 2.0 * in[i], 0, i);
 *       }
 *       if (is_timing()) {
 *           begin_case("4096 floats");
 *           float *data = guarded_floats(4096);
 *           TIME(4096, "element", kernels->scale(data, data, 1, 4096));
 *       }
 *   }
 *
 * Checks run with denormals flushed, as plans do. operators.h checks whole operators.
 */

#include "base/error.h"
#include "base/float_mode.h"
#include "base/integers.h"
#include "cpu/kernels/kernels.h"

typedef struct check {
    const char *name;
    void (*of_kernel)(const dia_kernels *kernels);
    void (*of_operator)(void);
    bool needs_gl, needs_gpu;
    struct check *next;
} check;

void register_check(check *entry);

#define REGISTER_CHECK(function, ...)                                                                                  \
    __attribute__((constructor)) static void register_##function(void) {                                               \
        static check entry = {__VA_ARGS__};                                                                            \
        register_check(&entry);                                                                                        \
    }

/* Every kernel of DIA_EACH_KERNEL needs a check of its name, and other names may be added. It runs
 * twice on each instruction set: with buffers that end at an unreadable page, and that start at one. */
#define KERNEL_CHECK(name)                                                                                             \
    static void kernel_check_##name(const dia_kernels *kernels);                                                       \
    REGISTER_CHECK(kernel_check_##name, #name, .of_kernel = kernel_check_##name)                                       \
    static void kernel_check_##name(const dia_kernels *kernels)

/* The mode in which the program started, which keeps denormals. */
extern dia_float_mode ordinary_float_mode;

/* The instruction sets on which operators are tested. NULL past the last. */
const dia_kernels *tested_kernels(int index);

/* With --gl. */
bool tests_gl(void);
bool tests_gpu(void);

/* With --poison. */
bool poisons_inputs(void);

/* Names a case for messages. It ends the one before, whose guards are checked and buffers freed. */
void begin_case(const char *format, ...) DIA_PRINTF(1);

/* Whether --one-in leaves out this case's graph, which is then not counted. */
bool skips_graph(void);

/* Says which of several runs of the case is under way. */
void name_variant(const char *words);

/* Each is whether it holds. Only a case's first failure is printed. */
bool expect(bool condition, const char *format, ...) DIA_PRINTF(2);

/* NaN matches only NaN, and an infinity only itself. `index` is for the message. */
bool expect_close(double found, double expected, double tolerance, int64_t index);
bool expect_same_bytes(const void *found, const void *expected, size_t bytes);

/* Memory that lives to the end of the case, with an unreadable page on one side and guard bytes on the
 * other. Its bytes start as 0xFF, which is NaN in every float type. It is aligned to the largest power of
 * two that divides its size. */
void *guarded_bytes(size_t bytes);

/* The same, random in [-1, 1). */
float *guarded_floats(int64_t count);

/* Which end of later buffers meets the unreadable page. */
void guard_start(bool is_start);

/* Checks the guards of the buffers made since a mark, or of all for NULL, and frees them. */
const void *guard_mark(void);
void release_guarded(const void *mark);

/* Draws follow from the seed and the check's name, and are the same on each instruction set. */
int64_t random_int(int64_t low, int64_t high); /* both included */
double random_real(double low, double high);

/* With --time, on one of a check's two runs. */
bool is_timing(void);

typedef struct stopwatch {
    double work, start, best, spent;
    const char *unit;
    int64_t calls, left;
} stopwatch;

bool next_batch(stopwatch *watch);

/* Prints the case's name and the best time for a statement that does `amount` of `unit`. */
#define TIME(amount, unit_name, ...)                                                                                   \
    for (stopwatch watch = {.work = (double)(amount), .unit = (unit_name)}; watch.left-- > 0 || next_batch(&watch);)   \
    __VA_ARGS__

#endif
