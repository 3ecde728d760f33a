// Times an amp model as a plug-in calls it. Usage: player MODEL BLOCK SECONDS
// It prints the median microseconds of a block, and the sum of the squares of the first 4,096 outputs.
#include <math.h>
#include <recurra.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { SAMPLES = 4096, MOST_INPUTS = 8, MOST_PASSES = 1 << 16 };
static float input[SAMPLES * MOST_INPUTS], output[SAMPLES];
static double times[MOST_PASSES];

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int count, char **words) {
    struct RecurraModel *model;
    struct RecurraStream *stream;
    if (count != 4 || recurra_model_open(words[1], NULL, &model) || recurra_stream_new(model, 1, &stream)) {
        return fprintf(stderr, "usage: player MODEL BLOCK SECONDS\n%s\n", recurra_error_message()), 1;
    }
    size_t inputs = recurra_stream_input_size(stream), block = (size_t)atoi(words[2]), passes = 0;
    if (inputs > MOST_INPUTS || block == 0 || SAMPLES % block != 0) {
        return fprintf(stderr, "too many inputs, or a block that does not divide %d\n", SAMPLES), 1;
    }
    // A tone, and knobs at a half.
    for (size_t at = 0; at < SAMPLES * inputs; at++) {
        input[at] = at % inputs ? 0.5f : 0.5f * sinf(0.05f * (float)(at / inputs));
    }
    double energy = 0;
    for (double end = now() + atof(words[3]); passes == 0 || (now() < end && passes < MOST_PASSES); passes++) {
        double start = now();
        for (size_t at = 0; at < SAMPLES; at += block) {
            if (recurra_stream_run(stream, input + at * inputs, block * inputs, output + at, block)) {
                return fprintf(stderr, "%s\n", recurra_error_message()), 1;
            }
        }
        times[passes] = now() - start;
        for (size_t at = 0; passes == 0 && at < SAMPLES; at++) {
            energy += output[at] * output[at];
        }
    }
    qsort(times, passes, sizeof *times, compare);
    printf("%f %f\n", times[passes / 2] * 1e6 * (double)block / SAMPLES, energy);
    recurra_stream_free(stream);
    recurra_model_free(model);
}
