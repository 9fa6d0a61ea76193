// Source emission: a prelude of constants, then a template with its includes spelled out.
#ifndef BSM_EMIT_H
#define BSM_EMIT_H

#include "search/family.h"

// One self-contained CUDA source, which the caller frees. Sizes and launch-time parameters are not in it, so many
// problems and configs share one source.
bsm_status bsm_emit(const bsm_kernel *kernel, char **source);

// The same for a template that needs no prelude.
bsm_status bsm_emit_template(const char *name, char **source);

// A source without its comments and layout, which the caller frees; NULL if memory ran out. Cubins are keyed by this,
// so that editing a comment makes no stored kernel stale.
char *bsm_strip_source(const char *source);

#endif
