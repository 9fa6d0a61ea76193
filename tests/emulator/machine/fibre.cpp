#include "fibre.h"

#include "memory.h"

#include <vector>

namespace emulator {

constexpr size_t STACK_BYTES = 128 << 10;

static u8 *stack(size_t slot) {
    static std::vector<u8 *> stacks;
    while (stacks.size() <= slot) stacks.push_back(map_scratch(STACK_BYTES));
    return stacks[slot];
}

#ifdef __x86_64__

void prepare_fibre(Fibre &fibre, size_t slot, void (*entry)()) {
    // Staggered, or the tops of all stacks would compete for the same cache sets.
    void **top = reinterpret_cast<void **>(stack(slot) + STACK_BYTES - slot * 7 % 64 * 64);
    top[-1] = nullptr;
    top[-2] = reinterpret_cast<void *>(entry);
    fibre = top - 8; // Below the return address lie the six registers that a switch pops.
}

extern "C" void bsm_emulator_switch(void **from, void *to);
asm(R"(
    .pushsection .text
    .globl bsm_emulator_switch
    .hidden bsm_emulator_switch
bsm_emulator_switch:
    .irp r, rbp, rbx, r12, r13, r14, r15
    push %\r
    .endr
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    .irp r, r15, r14, r13, r12, rbx, rbp
    pop %\r
    .endr
    ret
    .popsection
)");

void switch_fibre(Fibre &from, Fibre &to) { bsm_emulator_switch(&from, to); }

#else

void prepare_fibre(Fibre &fibre, size_t slot, void (*entry)()) {
    getcontext(&fibre);
    fibre.uc_stack.ss_sp = stack(slot);
    fibre.uc_stack.ss_size = STACK_BYTES;
    makecontext(&fibre, entry, 0);
}

void switch_fibre(Fibre &from, Fibre &to) { swapcontext(&from, &to); }

#endif

} // namespace emulator
