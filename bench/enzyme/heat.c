/* Explicit 2-D heat equation, diffusivity 0.1 + 0.1 u^2, fixed boundary, two buffers.
 * Two steps per iteration, because Enzyme gets the pointer-swapping form wrong.
 * n = {side, steps (even)};  x = initial field.  Returns sum(u^2). */
#include "enzyme.h"

static inline void step(const double *restrict u, double *restrict v, long M) {
    for (long i = 1; i < M - 1; i++)
        for (long j = 1; j < M - 1; j++) {
            long p = i * M + j;
            double laplacian = u[p - M] + u[p + M] + u[p - 1] + u[p + 1] - 4 * u[p];
            v[p] = u[p] + (0.1 + 0.1 * u[p] * u[p]) * laplacian;
        }
}

OBJECTIVE {
    long M = n[0], steps = n[1];
    double *u = doubles(M * M), *v = doubles(M * M), sum = 0;
    for (long p = 0; p < M * M; p++) u[p] = v[p] = x[p];
    for (long t = 0; t < steps; t += 2) {
        step(u, v, M);
        step(v, u, M);
    }
    for (long p = 0; p < M * M; p++) sum += u[p] * u[p];
    free(u), free(v);
    return sum;
}
