// Sweep scripts: they return problems.
#include "sandbox.h"

typedef struct {
    bsm_draft defaults;
    bsm_problem_list *list;
} sweep;

static bsm_status set_field(void *draft, const char *name, const char *value) {
    return bsm_draft_set(draft, name, value);
}

static bsm_status read_problem(lua_State *lua, int index, const void *context, void *problem) {
    if (lua_type(lua, index) == LUA_TSTRING) return bsm_problem_parse(lua_tostring(lua, index), problem);
    if (!lua_istable(lua, index)) return BSM_FAIL(BSM_ERROR_ARGUMENT, "a problem is a table or a string");
    bsm_draft draft = ((const sweep *)context)->defaults;
    BSM_TRY(bsm_lua_read_fields(lua, index, set_field, &draft));
    return bsm_draft_finish(&draft, problem);
}

static bsm_status take_problems(void *context, const void *items, int count) {
    const bsm_problem *problems = items;
    if (count == 0) return BSM_FAIL(BSM_ERROR_ARGUMENT, "the script returned no problems");
    for (int i = 0; i < count; i++) BSM_TRY(bsm_problem_list_add(((sweep *)context)->list, &problems[i]));
    return BSM_OK;
}

bsm_status bsm_script_sweep(const bsm_script *script, const bsm_draft *defaults, bsm_problem_list *list) {
    static const bsm_script_kind kind = {"problem", sizeof(bsm_problem), NULL, read_problem, take_problems};
    sweep run = {.list = list};
    if (defaults) run.defaults = *defaults;
    return bsm_sandbox_run(script, &kind, &run);
}
