#include "base/random.h"
#include "testing.h"

#include <math.h>

enum { DRAWS = 40000 };

/* Five standard errors of a mean of terms with this variance. */
static void assert_mean(double sum, double mean, double variance) {
    assert_true(fabs(sum / DRAWS - mean) < 5 * sqrt(variance / DRAWS));
}

static void draws_have_their_moments(void **state) {
    (void)state;
    dia_random_key key = dia_random_seed(0);
    double uniform[2] = {0}, normal[3] = {0};
    for (uint64_t i = 0; i < DRAWS; i++) {
        double u = dia_random_uniform(key, i), n = dia_random_normal(key, i);
        assert_true(u >= 0 && u < 1);
        uniform[0] += u;
        uniform[1] += u * u;
        normal[0] += n;
        normal[1] += n * n;
        normal[2] += n * n * n * n;
    }
    assert_mean(uniform[0], 1. / 2, 1. / 12);
    assert_mean(uniform[1], 1. / 3, 4. / 45);
    assert_mean(normal[0], 0, 1);
    assert_mean(normal[1], 1, 2);
    assert_mean(normal[2], 3, 96);
}

static void neighbouring_draws_seeds_and_branches_are_unrelated(void **state) {
    (void)state;
    dia_random_key key = dia_random_seed(7), others[] = {key, dia_random_seed(8), dia_random_branch(key, 0)};
    for (int k = 0; k < 3; k++) {
        double sum = 0;
        for (uint64_t i = 0; i < DRAWS; i++)
            sum += (dia_random_uniform(key, i) - 0.5) * (dia_random_uniform(others[k], i + !k) - 0.5);
        assert_mean(sum, 0, 1. / 144);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(draws_have_their_moments),
        cmocka_unit_test(neighbouring_draws_seeds_and_branches_are_unrelated),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
