#include "statistics.h"

#include <math.h>
#include <time.h>

static const double NEGLIGIBLE = 0.005; // as a share of a time

static double quantile(const double *sorted, int count, double share) {
    const double place = share * (count - 1);
    const int below = (int)place;
    return below + 1 < count ? sorted[below] + (place - below) * (sorted[below + 1] - sorted[below]) : sorted[below];
}

bsm_timing bsm_timing_of(const double *samples, int count) {
    double sorted[BSM_FULL_ROUNDS] = {0};
    int kept = 0;
    for (int i = 0; i < count && i < BSM_FULL_ROUNDS; i++) {
        if (!isfinite(samples[i]) || samples[i] <= 0) continue;
        int place = kept++;
        for (; place > 0 && sorted[place - 1] > samples[i]; place--) sorted[place] = sorted[place - 1];
        sorted[place] = samples[i];
    }
    if (kept == 0) return (bsm_timing){0};
    return (bsm_timing){quantile(sorted, kept, 0.5), quantile(sorted, kept, 0.75) - quantile(sorted, kept, 0.25),
                        .rounds = kept};
}

void bsm_level_rounds(double samples[][BSM_FULL_ROUNDS], int contenders, int rounds) {
    if (contenders < 2) return;
    double paces[BSM_FULL_ROUNDS] = {0};
    for (int round = 0; round < rounds; round++) {
        double log_sum = 0;
        for (int i = 0; i < contenders; i++) log_sum += log(samples[i][round]);
        paces[round] = exp(log_sum / contenders);
        if (!isnormal(paces[round])) return; // a sample is no time
    }
    const double usual = bsm_timing_of(paces, rounds).time_us;
    for (int i = 0; i < contenders; i++)
        for (int round = 0; round < rounds; round++) samples[i][round] *= usual / paces[round];
}

// Over 11 rounds this is three standard errors of the difference: the best of several equals rarely clears it.
static double noise_between(const bsm_timing *a, const bsm_timing *b) { return 0.6 * (a->spread_us + b->spread_us); }

int bsm_pick_winner(const bsm_timing *timings, int count, int incumbent) {
    int best = -1;
    for (int i = 0; i < count; i++)
        if (timings[i].rounds && (best < 0 || timings[i].time_us < timings[best].time_us)) best = i;
    if (best < 0 || incumbent < 0 || !timings[incumbent].rounds) return best;
    const double lead = timings[incumbent].time_us - timings[best].time_us;
    return lead > noise_between(&timings[best], &timings[incumbent]) + NEGLIGIBLE * timings[best].time_us ? best
                                                                                                          : incumbent;
}

bool bsm_is_decided(const bsm_timing *timings, int count) {
    const int best = bsm_pick_winner(timings, count, -1);
    for (int i = 0; i < count && best >= 0; i++) {
        const double lead = timings[i].time_us - timings[best].time_us;
        if (i != best && lead + NEGLIGIBLE * timings[best].time_us < noise_between(&timings[best], &timings[i]))
            return false;
    }
    return best >= 0;
}

uint64_t bsm_random(uint64_t *state) {
    uint64_t x = *state += 0x9E3779B97F4A7C15;
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
    x = (x ^ x >> 27) * 0x94D049BB133111EB;
    return x ^ x >> 31;
}

double bsm_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}
