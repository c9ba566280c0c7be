/* The choice of an instruction set, for words like those that processors and systems report. */

#include "base/integers.h"
#include "base/os/features.h"
#include "cpu/kernels/kernels.h"
#include "testing.h"

enum {
    AVX2 = DIA_HAS_AVX2,
    AVX_VNNI = AVX2 | DIA_HAS_AVX_VNNI,
    AVX512 = AVX2 | DIA_HAS_AVX512,
    AVX512_VNNI = AVX512 | DIA_HAS_AVX512_VNNI,
};

static const dia_x86_words SAPPHIRE_RAPIDS = {0x7FFEFBFF, 0xF3BFBFFB, 0xBB417FEE, 0x1C30, 0x602E7};

static void x86_processors_are_told_apart(void **state) {
    (void)state;
    const struct {
        dia_x86_words words;
        unsigned features;
    } cases[] = {
        {{0}, 0},
        {{0x7FBAE3FF, 0x00000281, 0, 0, 0x7}, 0},                          /* Ivy Bridge */
        {{0x7FFAFBFF, 0x000027AB, 0, 0, 0x7}, AVX2},                       /* Haswell */
        {{0x7FF8F3BF, 0x1C0D23AB, 0x00000001, 0, 0xE7}, AVX2},             /* Knights Landing: no BW, DQ or VL */
        {{0x7EF8320B, 0x219C97A9, 0x0040069C, 0, 0x207}, AVX2},            /* Zen 3 */
        {{0x7FFAFBFF, 0x239CA7EB, 0x98C007BC, 0x400810, 0x207}, AVX_VNNI}, /* Alder Lake */
        {{0x7FFEFBFF, 0xD39FFFFB, 0x00000018, 0, 0x2FF}, AVX512},          /* Skylake */
        {{0x7FFEFBFF, 0xD39FFFFB, 0x00000818, 0, 0x2FF}, AVX512_VNNI},     /* Cascade Lake */
        {{0x7EF8320B, 0xF1BF97A9, 0x00405FDE, 0x20, 0x2E7}, AVX512_VNNI},  /* Zen 4 */
        {SAPPHIRE_RAPIDS, AVX512_VNNI | AVX_VNNI},
    };
    for (int i = 0; i < DIA_COUNT_OF(cases); i++)
        assert_int_equal(dia_x86_features(&cases[i].words), cases[i].features);
}

/* A hypervisor or a kernel may hide any one bit. */
static void a_hidden_bit_takes_away_what_needs_it(void **state) {
    (void)state;
    const struct {
        dia_x86_words hidden;
        unsigned features;
    } cases[] = {
        {{.leaf_1_ecx = 1U << 12}, 0},
        {{.leaf_1_ecx = 1U << 27}, 0},
        {{.leaf_1_ecx = 1U << 28}, 0},
        {{.leaf_1_ecx = 1U << 29}, 0},
        {{.leaf_7_ebx = 1U << 5}, 0},
        {{.xcr0 = 1U << 2}, 0},
        {{.leaf_7_ebx = 1U << 16}, AVX_VNNI},
        {{.leaf_7_ebx = 1U << 17}, AVX_VNNI},
        {{.leaf_7_ebx = 1U << 30}, AVX_VNNI},
        {{.leaf_7_ebx = 1U << 31}, AVX_VNNI},
        {{.xcr0 = 1U << 5}, AVX_VNNI},
        {{.xcr0 = 1U << 6}, AVX_VNNI},
        {{.xcr0 = 1U << 7}, AVX_VNNI},
        {{.leaf_7_ecx = 1U << 11}, AVX512 | AVX_VNNI},
        {{.leaf_7_1_eax = 1U << 4}, AVX512_VNNI},
    };
    for (int i = 0; i < DIA_COUNT_OF(cases); i++) {
        const dia_x86_words *all = &SAPPHIRE_RAPIDS, *hidden = &cases[i].hidden;
        dia_x86_words left = {all->leaf_1_ecx ^ hidden->leaf_1_ecx, all->leaf_7_ebx ^ hidden->leaf_7_ebx,
                              all->leaf_7_ecx ^ hidden->leaf_7_ecx, all->leaf_7_1_eax ^ hidden->leaf_7_1_eax,
                              all->xcr0 ^ hidden->xcr0};
        assert_int_equal(dia_x86_features(&left), cases[i].features);
    }
}

static void arm_processors_are_told_apart(void **state) {
    (void)state;
    assert_int_equal(dia_arm_features(0x887, 0), 0);
    assert_int_equal(dia_arm_features(0x10119FFF, 0), DIA_HAS_DOT_PRODUCT);
    assert_int_equal(dia_arm_features(0xDFFFFFFF, 0x1F201), DIA_HAS_DOT_PRODUCT | DIA_HAS_I8MM);
    assert_int_equal(dia_arm_features(0x887, 0x2000), 0);
}

static void a_cap_gives_the_best_set_up_to_it(void **state) {
    (void)state;
    const struct {
        unsigned features;
        const char *cap, *chosen;
    } cases[] = {
        {~0U, "portable", "portable"},
#if defined(__x86_64__)
        {0, NULL, "portable"},
        {AVX2, NULL, "avx2"},
        {AVX2, "avx512_vnni", "avx2"},
        {AVX_VNNI, NULL, "avx_vnni"},
        {AVX_VNNI, "avx512", "avx_vnni"},
        {AVX512, NULL, "avx512"},
        {AVX512_VNNI, NULL, "avx512_vnni"},
        {AVX512_VNNI, "avx_vnni", "avx2"},
        {~0U, "avx512", "avx512"},
        {~0U, "avx_vnni", "avx_vnni"},
        {~0U, "avx2", "avx2"},
        {~0U, "neon_i8mm", "portable"},
#elif defined(__aarch64__)
        {0, NULL, "neon"},
        {DIA_HAS_DOT_PRODUCT, NULL, "neon_dot"},
        {~0U, "neon_dot", "neon_dot"},
        {~0U, "avx2", "neon_i8mm"},
#endif
    };
    for (int i = 0; i < DIA_COUNT_OF(cases); i++)
        assert_string_equal(dia_best_kernels(cases[i].features, cases[i].cap)->name, cases[i].chosen);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(x86_processors_are_told_apart),
        cmocka_unit_test(a_hidden_bit_takes_away_what_needs_it),
        cmocka_unit_test(arm_processors_are_told_apart),
        cmocka_unit_test(a_cap_gives_the_best_set_up_to_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
