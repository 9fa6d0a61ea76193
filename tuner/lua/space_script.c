// Space scripts: they get a problem and a device, and return configs.
#include "sandbox.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#define CONFIG_METATABLE "config"

typedef struct {
    const bsm_problem *problem;
    const bsm_device *device;
    bsm_space *space;
    bsm_refusals *refusals;
} search;

static const search *search_of(lua_State *lua) { return lua_touserdata(lua, lua_upvalueindex(1)); }

static void set_text(lua_State *lua, const char *name, const char *text) {
    lua_pushstring(lua, text);
    lua_setfield(lua, -2, name);
}

static void set_integer(lua_State *lua, const char *name, int64_t value) {
    lua_pushinteger(lua, value);
    lua_setfield(lua, -2, name);
}

// ---- Configs

static bsm_status set_parameter(void *config, const char *name, const char *value) {
    return strcmp(name, "family") == 0 ? BSM_OK : bsm_config_set(config, name, value);
}

static bsm_status read_config(lua_State *lua, int index, const void *context, void *config) {
    (void)context;
    if (lua_type(lua, index) == LUA_TSTRING) return bsm_config_parse(lua_tostring(lua, index), config);
    if (!lua_istable(lua, index)) return BSM_FAIL(BSM_ERROR_ARGUMENT, "a config is a table or a string");
    if (lua_getfield(lua, index, "family") != LUA_TSTRING)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "a config needs one family, as in family = \"%s\"", bsm_families[0]->name);
    const bsm_family *family;
    BSM_TRY(bsm_family_find(lua_tostring(lua, -1), &family));
    lua_pop(lua, 1);
    *(bsm_config *)config = bsm_config_of(family);
    return bsm_lua_read_fields(lua, index, set_parameter, config);
}

static void push_parameter(lua_State *lua, const bsm_param *param, const int *values) {
    if (param->choices) {
        lua_pushstring(lua, param->choices[values[0]]);
    } else if (param->count == 1) {
        lua_pushinteger(lua, values[0]);
    } else {
        lua_createtable(lua, param->count, 0);
        for (int i = 0; i < param->count; i++) {
            lua_pushinteger(lua, values[i]);
            lua_rawseti(lua, -2, i + 1);
        }
    }
}

static void push_config(lua_State *lua, const bsm_config *resolved) {
    lua_newtable(lua);
    set_text(lua, "family", resolved->family->name);
    for (const bsm_param *const *param = resolved->family->params; *param; param++) {
        if (resolved->values[(*param)->slot][0] == BSM_AUTO) continue; // it does not apply to this problem
        push_parameter(lua, *param, resolved->values[(*param)->slot]);
        lua_setfield(lua, -2, (*param)->name);
    }
    luaL_setmetatable(lua, CONFIG_METATABLE);
}

// Another family's parameter reads as nil, so that one filter can look at a whole level. Any other name is a typo.
static int check_parameter_name(lua_State *lua) {
    if (lua_type(lua, 2) != LUA_TSTRING || !strcmp(lua_tostring(lua, 2), "family")) return 0;
    for (int i = 0; i < bsm_family_count; i++)
        for (const bsm_param *const *param = bsm_families[i]->params; *param; param++)
            if (!strcmp(lua_tostring(lua, 2), (*param)->name)) return 0;
    return luaL_error(lua, "no family has a parameter '%s'", lua_tostring(lua, 2));
}

static int add_parameter(lua_State *lua) {
    check_parameter_name(lua);
    lua_rawset(lua, 1);
    return 0;
}

// ---- What a script can call

// A level is written as a number or a string. The number 0111 has lost its zero by now.
static int level(lua_State *lua) {
    const lua_Integer number = lua_isinteger(lua, 1) ? lua_tointeger(lua, 1) : 0;
    const bsm_line text =
        number > 0 ? bsm_line_of("%04lld", (long long)number) : bsm_line_of("%s", luaL_checkstring(lua, 1));

    const search *run = search_of(lua);
    bsm_level digits;
    bsm_space space = {0};
    if (bsm_level_parse(text.text, &digits) != BSM_OK) return luaL_error(lua, "%s", bsm_last_error());
    // A problem that no family supports has an empty level, and the script may still go on.
    const bsm_status status = bsm_space_of_level(run->problem, run->device, digits, &space);
    if (status != BSM_OK && status != BSM_ERROR_UNSUPPORTED) return luaL_error(lua, "%s", bsm_last_error());

    // Raising from here on leaks the space, but a script cannot catch an error, so its process is about to end.
    lua_createtable(lua, space.count, 0);
    for (int i = 0; i < space.count; i++) {
        push_config(lua, &space.kernels[i].config);
        lua_rawseti(lua, -2, i + 1);
    }
    bsm_space_free(&space);
    return 1;
}

// Returns false if the config is refused, and raises if it is malformed.
static bool resolve_argument(lua_State *lua, bsm_kernel *kernel) {
    const search *run = search_of(lua);
    bsm_config config;
    bsm_status status = read_config(lua, 1, run, &config);
    if (status == BSM_OK) status = bsm_resolve(run->problem, run->device, &config, kernel);
    if (status != BSM_OK && status != BSM_ERROR_UNSUPPORTED) luaL_error(lua, "%s", bsm_last_error());
    return status == BSM_OK;
}

static int resolve(lua_State *lua) {
    bsm_kernel kernel;
    if (resolve_argument(lua, &kernel)) {
        push_config(lua, &kernel.config);
        return 1;
    }
    lua_pushnil(lua);
    lua_pushstring(lua, bsm_last_error());
    return 2;
}

static int estimate(lua_State *lua) {
    bsm_kernel kernel;
    lua_pushnumber(lua, resolve_argument(lua, &kernel) ? kernel.estimate_us : HUGE_VAL);
    return 1;
}

// ---- What a script can read

static void push_option(lua_State *lua, const bsm_problem *problem, const bsm_problem_option *option) {
    const int64_t value = bsm_problem_get(problem, option);
    if (option->choices || bsm_option_is_list(option))
        lua_pushstring(lua, bsm_problem_value(problem, option).text);
    else if (bsm_option_is_flag(option))
        lua_pushboolean(lua, value != 0);
    else
        lua_pushinteger(lua, value);
    lua_setfield(lua, -2, option->name);
}

static void push_problem(lua_State *lua, const bsm_problem *problem) {
    lua_newtable(lua);
    set_text(lua, "op", bsm_op_name(problem->op));
    set_text(lua, "dtype", bsm_problem_dtype(problem).text);
    set_integer(lua, "m", problem->m);
    set_integer(lua, "n", problem->n);
    set_integer(lua, "k", problem->k);
    for (int i = 0; i < bsm_problem_option_count; i++) push_option(lua, problem, &bsm_problem_options[i]);
    bsm_lua_make_strict(lua, "problem field");
}

static void push_device(lua_State *lua, const bsm_device *device) {
    lua_newtable(lua);
    set_text(lua, "arch", device->arch);
    set_text(lua, "card", device->card);
    set_integer(lua, "sm_count", device->sm_count);
    set_integer(lua, "shared_bytes", device->shared_bytes);
    set_integer(lua, "l2_bytes", device->l2_bytes);
    bsm_lua_make_strict(lua, "device field");
}

static void open_search(lua_State *lua, const void *context) {
    static const luaL_Reg functions[] = {{"level", level}, {"resolve", resolve}, {"estimate", estimate}, {0}};
    static const luaL_Reg config_methods[] = {{"__index", check_parameter_name}, {"__newindex", add_parameter}, {0}};
    const search *run = context;

    luaL_newmetatable(lua, CONFIG_METATABLE);
    luaL_setfuncs(lua, config_methods, 0);
    lua_pushglobaltable(lua);
    lua_pushlightuserdata(lua, (void *)run);
    luaL_setfuncs(lua, functions, 1);
    lua_pop(lua, 2);

    push_problem(lua, run->problem);
    lua_setglobal(lua, "problem");
    push_device(lua, run->device);
    lua_setglobal(lua, "device");
}

// ---- The result

static bsm_status take_config(const search *run, const bsm_config *config) {
    bsm_kernel kernel;
    const bsm_status status = bsm_resolve(run->problem, run->device, config, &kernel);
    if (status == BSM_OK) return bsm_space_add(run->space, &kernel);
    if (status != BSM_ERROR_UNSUPPORTED) return status;
    if (run->refusals->count++ == 0)
        snprintf(run->refusals->first, sizeof run->refusals->first, "%s: %s", bsm_config_text(config).text,
                 bsm_last_error());
    return BSM_OK;
}

static bsm_status take_configs(void *context, const void *items, int count) {
    const search *run = context;
    const bsm_config *configs = items;
    if (count == 0) return BSM_FAIL(BSM_ERROR_UNSUPPORTED, "the script returned no configs");
    for (int i = 0; i < count; i++) BSM_TRY(take_config(run, &configs[i]));
    if (run->space->count == 0)
        return BSM_FAIL(BSM_ERROR_UNSUPPORTED, "every config is refused, the first being %s", run->refusals->first);
    bsm_space_rank(run->space);
    return BSM_OK;
}

bsm_status bsm_script_space(const bsm_script *script, const bsm_problem *problem, const bsm_device *device,
                            bsm_space *space, bsm_refusals *refusals) {
    static const bsm_script_kind kind = {"config", sizeof(bsm_config), open_search, read_config, take_configs};
    *refusals = (bsm_refusals){0};
    search run = {problem, device, space, refusals};
    return bsm_sandbox_run(script, &kind, &run);
}
