#include "order.h"

#include <string.h>

enum { WIDEST_STRIDE = 16 };

// A layer is a run of problems that differ only in M.
static int end_of_layer(const bsm_problem_list *list, int first) {
    const bsm_line key = bsm_problem_key(&list->problems[first]);
    int end = first + 1;
    while (end < list->count && strcmp(bsm_problem_key(&list->problems[end]).text, key.text) == 0) end++;
    return end;
}

// Each pass starts from a layer's middle, and the list passes over what it holds already.
bsm_status bsm_order_coarse_to_fine(const bsm_problem_list *problems, bsm_problem_list *ordered) {
    for (int stride = WIDEST_STRIDE; stride >= 1; stride /= 2) {
        for (int first = 0, end = 0; first < problems->count; first = end) {
            end = end_of_layer(problems, first);
            for (int i = first + (end - first) / 2 % stride; i < end; i += stride)
                BSM_TRY(bsm_problem_list_add(ordered, &problems->problems[i]));
        }
    }
    return BSM_OK;
}

bsm_status bsm_order_conversions_first(const bsm_problem_list *problems, bsm_problem_list *ordered) {
    for (int i = 0; i < problems->count; i++)
        if (bsm_is_conversion(&problems->problems[i])) BSM_TRY(bsm_problem_list_add(ordered, &problems->problems[i]));
    for (int i = 0; i < problems->count; i++) BSM_TRY(bsm_problem_list_add(ordered, &problems->problems[i]));
    return BSM_OK;
}
