#ifndef DIA_BASE_MOMENTS_H
#define DIA_BASE_MOMENTS_H

/* Takes one channel's statistics of `count` values to those of `count + other_count` values. */
static inline void dia_norm_merge(double count, double *mean, double *variance, double other_count, double other_mean,
                                  double other_variance) {
    if (other_count == 0)
        return;
    double share = other_count / (count + other_count), distance = other_mean - *mean;
    *mean += share * distance;
    *variance = (1 - share) * *variance + share * other_variance + (share * distance) * ((1 - share) * distance);
}

#endif
