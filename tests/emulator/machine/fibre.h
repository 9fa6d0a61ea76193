// Cooperative threads of execution.
#ifndef BSM_EMULATOR_FIBRE_H
#define BSM_EMULATOR_FIBRE_H

#include <cstddef>
#include <ucontext.h>

namespace emulator {

#ifdef __x86_64__
using Fibre = void *; // Its stack pointer.
#else
using Fibre = ucontext_t; // Portable, but a system call per switch.
#endif

// Fibres with the same `slot` share a stack. `entry` must not return.
void prepare_fibre(Fibre &fibre, size_t slot, void (*entry)());
void switch_fibre(Fibre &from, Fibre &to);

} // namespace emulator

#endif
