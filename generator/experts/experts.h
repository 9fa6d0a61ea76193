// The families of route, sort and combine, which run on every card.
#ifndef BSM_EXPERTS_FAMILIES_H
#define BSM_EXPERTS_FAMILIES_H

#include "search/family.h"

extern const bsm_family bsm_route, bsm_sort, bsm_combine;

// What they share with the other kernels that read ids.
void bsm_write_choices(const bsm_problem *problem, bsm_buffer *source);
bsm_choices bsm_choices_of(const bsm_problem *problem, const bsm_checked_operands *operands);

#endif
