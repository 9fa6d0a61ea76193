// The files of templates/, which the build embeds.
#ifndef BSM_TEMPLATES_H
#define BSM_TEMPLATES_H

typedef struct {
    const char *name;
    const char *text;
} bsm_template;

enum { BSM_TEMPLATES_MAX = 192 };

extern const bsm_template bsm_templates[]; // ends with a NULL name

#endif
