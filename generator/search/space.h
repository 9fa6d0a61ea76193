// Search spaces: the candidates of an instantiation level, ranked by the cost model.
#ifndef BSM_SPACE_H
#define BSM_SPACE_H

#include "search/family.h"

enum { BSM_SPACE_MAX = 100000 };

typedef struct bsm_space {
    bsm_kernel *kernels;
    int count, capacity;
} bsm_space;

// "0", four digits, "default" or "max".
bsm_status bsm_level_parse(const char *text, bsm_level *level);

// Fills an empty space, best estimate first. Raising a digit only adds candidates, and every level holds level 0.
bsm_status bsm_space_of_level(const bsm_problem *problem, const bsm_device *device, bsm_level level, bsm_space *space);

// The same, with the candidates that the cost model would leave out.
bsm_status bsm_whole_level(const bsm_problem *problem, const bsm_device *device, bsm_level level, bsm_space *space);

// The first candidate of level 0.
bsm_status bsm_model_choice(const bsm_problem *problem, const bsm_device *device, bsm_kernel *kernel);

// Fills an empty space with what the kernel's family offers as its variations. No level need hold them.
bsm_status bsm_variations_of(const bsm_kernel *kernel, const bsm_device *device, bsm_space *space);

// Whether two kernels are of one kind: the same family, main loop, tile and grid, and clusters of one size and use.
bool bsm_are_alike(const bsm_kernel *a, const bsm_kernel *b);
bool bsm_have_one_height(const bsm_kernel *a, const bsm_kernel *b); // and one family

bool bsm_has_new_mainloop(const bsm_kernel *kernel, const bsm_kernel *others, int count);

bsm_status bsm_space_add(bsm_space *space, const bsm_kernel *kernel);
void bsm_space_rank(bsm_space *space); // sorts by estimate, and drops repeated configs
// The place of the first kernel whose family may serve without a check on the card, or -1.
int bsm_first_proven(const bsm_space *space);

void bsm_space_free(bsm_space *space);

#endif
