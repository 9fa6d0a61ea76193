// Narrow floating-point types.
#ifndef BSM_EMULATOR_NUMBERS_H
#define BSM_EMULATOR_NUMBERS_H

#include "kernel/instructions.h"

namespace emulator {

inline bool is_8_bit(Element element) { return element == Element::E4M3 || element == Element::E5M2; }

// The value of every bit pattern.
const float *values_of(Element element);

} // namespace emulator

#endif
