#include "scripts.h"

#include "lua/script.h"
#include "search/templates.h"

#include <string.h>

extern const bsm_template bsm_bench_scripts[]; // named by their paths; ends with a NULL name

// Empty if the script lies in another folder.
static bsm_line name_in(const char *folder, const bsm_template *script) {
    const char *file = strrchr(script->name, '/') + 1;
    const size_t length = strlen(folder);
    bsm_line name = {0};
    if (!strncmp(file - 1 - length, folder, length)) bsm_line_add(&name, "%.*s", (int)strcspn(file, "."), file);
    return name;
}

bsm_line bsm_builtin_sweep_names(const char *folder) {
    bsm_line names = {0};
    for (const bsm_template *each = bsm_bench_scripts; each->name; each++) {
        const bsm_line name = name_in(folder, each);
        if (name.text[0]) bsm_line_add(&names, "%s%s", names.text[0] ? ", " : "", name.text);
    }
    return names;
}

static const bsm_template *find_script(const char *folder, const char *name) {
    for (const bsm_template *each = bsm_bench_scripts; each->name && name[0]; each++)
        if (strcmp(name_in(folder, each).text, name) == 0) return each;
    return NULL;
}

bool bsm_has_builtin_sweep(const char *folder, const char *name) { return find_script(folder, name) != NULL; }

bsm_status bsm_read_builtin_sweep(const char *folder, const char *name, const bsm_draft *defaults,
                                  bsm_problem_list *list) {
    const bsm_template *found = find_script(folder, name);
    if (!found)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "'%s' is not among the %s: %s", name, folder,
                        bsm_builtin_sweep_names(folder).text);
    const bsm_script script = bsm_script_of_text(name, found->text);
    return bsm_script_sweep(&script, defaults, list);
}
