// The cost model of Hopper's kernels. It ranks candidates; its figures are never shown as measurements.
#include "numbers.h"
#include "sm90.h"

#include <math.h>

double bsm_sm90_estimate_us(const bsm_kernel *kernel, const bsm_device *device) {
    const bsm_sm90_layout *l = &kernel->sm90;
    const bsm_problem *p = &kernel->problem;
    const int sms = kernel->cluster_size > 2 ? device->sm_count * 10 / 11 : device->sm_count;
    const int resident = BSM_MAX(1, sms * kernel->blocks_per_sm / kernel->cluster_size);
    const bsm_sm90_waves w = bsm_sm90_waves_of(kernel, p->m, resident);
    if (w.patches == 0) return 0;
    const double blocks = (double)w.clusters * kernel->cluster_size, sharing = ceil(blocks / sms);
    const double rounds = ceil((double)w.whole_patches / (double)(w.clusters * l->split));
    const double split = w.whole_patches < w.patches;
    const double steps = rounds * w.steps + split * ceil((double)w.steps / l->split);
    const double passes = (double)l->rows / 64 * l->columns / l->mma_n;
    const double tensor = passes * fmax(2.0 * l->mma_n, 64 + l->mma_n) * 1.15;
    const double serial = l->promote && l->chain == 1 ? passes / l->warpgroups * (2.6 * l->mma_n + 130) + 40 : 100;
    const double feed =
        (l->tile[0] * (0.7 + 0.3 / l->cluster[1]) + l->tile[1] * (0.7 + 0.3 / l->cluster[0])) * 128 / 55;
    const double step = fmax(pow(pow(tensor, 4) + pow(feed, 4), 0.25) * sharing, fmax(serial, 1500.0 / l->stages));
    const double epilogue =
        (l->teams > 1 ? 1 : rounds + split) * (200 + l->rows * l->columns / (l->store_slots ? 32.0 : 12.0));
    const double compute = (steps * step + epilogue + split * (500 + l->inbox_bytes / 32.0)) / 1750;
    const double memory = bsm_problem_bytes(p) / (0.9 * device->memory_bytes_per_us);
    return 2 + pow(pow(compute, 4) + pow(memory, 4), 0.25) + (l->split > 1 && !split ? 1e3 : 0);
}
