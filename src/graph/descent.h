#ifndef DIA_GRAPH_DESCENT_H
#define DIA_GRAPH_DESCENT_H

/* One update of weights w by their gradient, for all optimisers:
 *   g = scale gradient + decay w
 *   first = first_keeps first + first_takes g             or just g, without `first`
 *   second = second_keeps second + second_takes g^2
 *   w = shrink w - rate first / (root_scale sqrt(second) + epsilon)    or no division, without `second`
 *   average = average + average_takes (w - average)
 */
typedef struct dia_descent {
    float scale, decay, first_keeps, first_takes, second_keeps, second_takes, shrink, rate, root_scale, epsilon;
    float average_takes;
} dia_descent;

#endif
