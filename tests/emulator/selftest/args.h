// The parameter of every kernel in kernels.cu, as both sides see it.
#ifndef BSM_SELFTEST_ARGS_H
#define BSM_SELFTEST_ARGS_H

enum { COLUMNS = 64, SHARED_BYTES = 32768 };

// Variants of the multiply_ kernels.
enum { CORRECT, NO_LOAD_WAIT, NO_MMA_WAIT, EARLY_RELOAD };

// Variants of misbehave.
enum {
    WAIT_FOR_NOTHING,
    DIVERGE,
    TAKE_TOO_MANY_REGISTERS,
    READ_PAST_SHARED,
    POINT_PAST_SHARED,
    READ_PAST_GLOBAL,
    WRITE_JUST_PAST_GLOBAL,
    LOAD_PAST_GLOBAL,
    MISALIGN_SHARED,
    MISALIGN_GLOBAL,
    MISALIGN_BOX,
    ARRIVE_AT_EXITED_BLOCK,
    ARRIVE_AT_UNINITIALISED,
    ARRIVE_TOO_OFTEN,
    EXIT_WHILE_COPYING,
    EXIT_WHILE_STORING,
    OVERWRITE_STORE,
    STORE_UNFENCED,
    MULTIPLY_UNFENCED,
    LOAD_TOO_EARLY,
    WRITE_TOO_EARLY,
    RELEASE_TOO_EARLY
};

typedef struct {
    __attribute__((aligned(64))) unsigned char a[128], b[128]; // Tensor maps.
    void *memory;
    int variant;
    int boxes, box_columns, box_bytes;      // How each operand is loaded.
    unsigned long long layout, layout_step; // A descriptor without its address, and what each step of K adds.
} test_args;

#endif
