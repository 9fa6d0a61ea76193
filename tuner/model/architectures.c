// Architecture scripts: they get a config, and return its weights.
#include "lua/sandbox.h"
#include "weights.h"

#include "base/numbers.h"
#include "search/templates.h"

#include <stdlib.h>
#include <string.h>

extern const bsm_template bsm_model_scripts[]; // blocks.lua, and then each architecture; ends with a NULL name

typedef struct {
    const json_object *whole_config;
    bsm_weights *weights;
    bool is_built_in;
} architecture_run;

// ---- What a script is given

// NOLINTNEXTLINE(misc-no-recursion): the parser bounds the depth
static void push_json(lua_State *lua, const json_object *value) {
    luaL_checkstack(lua, 3, NULL);
    if (json_object_is_type(value, json_type_object)) {
        lua_newtable(lua);
        struct json_object_iter each;
        json_object_object_foreachC(value, each) {
            push_json(lua, each.val);
            lua_setfield(lua, -2, each.key);
        }
    } else if (json_object_is_type(value, json_type_array)) {
        lua_newtable(lua);
        for (size_t i = 0; i < bsm_json_count(value); i++) {
            push_json(lua, bsm_json_item(value, i));
            lua_rawseti(lua, -2, (lua_Integer)i + 1);
        }
    } else if (json_object_is_type(value, json_type_boolean)) {
        lua_pushboolean(lua, json_object_get_boolean(value));
    } else if (json_object_is_type(value, json_type_int)) {
        lua_pushinteger(lua, json_object_get_int64(value));
    } else if (json_object_is_type(value, json_type_double)) {
        lua_pushnumber(lua, json_object_get_double(value));
    } else {
        lua_pushstring(lua, bsm_json_string(value)); // nil for null
    }
}

static void open_architecture(lua_State *lua, const void *context) {
    const architecture_run *run = context;
    push_json(lua, run->whole_config);
    if (bsm_text_config(run->whole_config) == run->whole_config)
        lua_pushvalue(lua, -1);
    else
        lua_getfield(lua, -1, "text_config");
    lua_setglobal(lua, "config");
    lua_setglobal(lua, "whole_config");
    const char *library = bsm_model_scripts[0].text;
    if (luaL_loadbufferx(lua, library, strlen(library), "=blocks.lua", "t") != LUA_OK) lua_error(lua);
    lua_pushboolean(lua, run->is_built_in);
    lua_call(lua, 1, 0);
}

// ---- What it returns

static bsm_status set_size(const char *name, const char *value, int64_t *size) {
    return bsm_parse_integers(name, value, 1, 1, BSM_DIMENSION_MAX, size);
}

static bsm_status set_flag(const char *name, const char *value, bool *flag) {
    int64_t number = 0;
    BSM_TRY(bsm_parse_integers(name, value, 1, 0, 1, &number));
    *flag = number;
    return BSM_OK;
}

static bsm_status set_text(const char *name, const char *value, char *text, size_t room) {
    if (strlen(value) >= room) return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s may have %zu characters", name, room - 1);
    memcpy(text, value, strlen(value) + 1);
    return BSM_OK;
}

static bsm_status set_part_field(void *target, const char *name, const char *value) {
    bsm_weight_part *part = target;
    if (!strcmp(name, "units")) return set_size(name, value, &part->units);
    if (!strcmp(name, "size")) return set_size(name, value, &part->unit_size);
    if (!strcmp(name, "field")) return set_text(name, value, part->field, sizeof part->field);
    if (!strcmp(name, "repeats")) return set_flag(name, value, &part->repeats);
    return BSM_FAIL(BSM_ERROR_ARGUMENT, "a part has no field '%.64s'", name);
}

static bsm_status set_weight_field(void *target, const char *name, const char *value) {
    static const char *const cuts[] = {[BSM_REPLICATED] = "none", [BSM_SHARDS_N] = "n", [BSM_SHARDS_K] = "k"};
    static const char *const steps[] = {[BSM_FIRST_NORM] = "norm",
                                        [BSM_RESIDUAL_NORM] = "residual_norm",
                                        [BSM_SWIGLU] = "swiglu",
                                        [BSM_CLAMPED_SWIGLU] = "clamped_swiglu",
                                        [BSM_INTERLEAVED_SWIGLU] = "clamped_interleaved_swiglu",
                                        [BSM_GEGLU] = "geglu",
                                        [BSM_RELU2] = "relu2"};
    bsm_weight *weight = target;
    if (!strcmp(name, "name")) return set_text(name, value, weight->name, sizeof weight->name);
    if (!strcmp(name, "module")) return set_text(name, value, weight->module, sizeof weight->module);
    if (!strcmp(name, "cut")) return bsm_parse_choice(name, value, cuts, BSM_COUNT(cuts), (int *)&weight->sharding);
    if (!strcmp(name, "after"))
        return bsm_parse_choice(name, value, steps, BSM_COUNT(steps), (int *)&weight->fused_input);
    if (!strcmp(name, "other")) return set_size(name, value, &weight->other_side);
    if (!strcmp(name, "experts")) return set_size(name, value, &weight->experts);
    if (!strcmp(name, "top_k")) return set_size(name, value, &weight->experts_per_token);
    if (!strcmp(name, "weigh_input")) return set_flag(name, value, &weight->weighs_input);
    if (!strcmp(name, "bias")) return set_flag(name, value, &weight->has_bias);
    if (!strcmp(name, "fp32")) return set_flag(name, value, &weight->fp32_out);
    if (!strcmp(name, "unquantized")) return set_flag(name, value, &weight->is_unquantized);
    if (!strcmp(name, "head")) return set_flag(name, value, &weight->is_head);
    return BSM_FAIL(BSM_ERROR_ARGUMENT, "a weight has no field '%.64s'", name);
}

static bsm_status read_parts(lua_State *lua, int parts, bsm_weight *weight) {
    const lua_Integer count = lua_istable(lua, parts) ? (lua_Integer)lua_rawlen(lua, parts) : 0;
    if (count < 1 || count > BSM_PARTS_MAX)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "a weight has a list of 1 to %d parts", BSM_PARTS_MAX);
    for (bsm_weight_part *part = weight->parts; part < weight->parts + count; part++) {
        *part = (bsm_weight_part){.unit_size = 1, .field = "size"};
        if (lua_rawgeti(lua, parts, part - weight->parts + 1) == LUA_TTABLE)
            BSM_TRY(bsm_lua_read_fields(lua, lua_gettop(lua), set_part_field, part));
        if (part->units < 1 || part->units * part->unit_size > BSM_DIMENSION_MAX)
            return BSM_FAIL(BSM_ERROR_ARGUMENT, "a part is a table whose units times their size is from 1 to 2^30");
        lua_settop(lua, parts);
    }
    return BSM_OK;
}

static bsm_status read_weight(lua_State *lua, int index, const void *context, void *item) {
    (void)context;
    bsm_weight *weight = item;
    if (!lua_istable(lua, index)) return BSM_FAIL(BSM_ERROR_ARGUMENT, "a weight is a table");
    lua_getfield(lua, index, "parts");
    const int parts = lua_gettop(lua);
    BSM_TRY(read_parts(lua, parts, weight));
    lua_pushnil(lua); // the other fields are all plain values
    lua_setfield(lua, index, "parts");
    BSM_TRY(bsm_lua_read_fields(lua, index, set_weight_field, weight));
    lua_pushvalue(lua, parts);
    lua_setfield(lua, index, "parts");
    if (!*weight->name || !weight->other_side || !weight->experts != !weight->experts_per_token)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "a weight needs a name and `other`, and with experts, top_k");
    return BSM_OK;
}

static bsm_status take_weights(void *context, const void *items, int count) {
    bsm_weights *weights = ((architecture_run *)context)->weights;
    if (count == 0) return BSM_FAIL(BSM_ERROR_ARGUMENT, "the script returned no weights");
    *weights = (bsm_weights){malloc((size_t)count * sizeof *weights->all), count};
    if (!weights->all) return BSM_OUT_OF_MEMORY();
    memcpy(weights->all, items, (size_t)count * sizeof *weights->all);
    return BSM_OK;
}

// ---- Choosing the script that knows a config's architecture

static const char SERVES[] = "-- Serves:";

// A script's first line lists the model types and the classes that it serves.
static bool serves(const bsm_template *script, const char *name) {
    if (!name || !*name || strncmp(script->text, SERVES, strlen(SERVES)) != 0) return false;
    const char *list = script->text + strlen(SERVES);
    return strstr(bsm_line_of("%.*s ", (int)strcspn(list, "\n"), list).text, bsm_line_of(" %.100s ", name).text) !=
           NULL;
}

// A model that borrows an architecture may keep its class under a type of its own.
static bsm_status find_script(const json_object *whole_config, bsm_script *found) {
    const json_object *config = bsm_text_config(whole_config);
    const char *names[] = {bsm_json_text(config, "model_type"), bsm_json_text(whole_config, "model_type"),
                           bsm_json_string(bsm_json_item(bsm_json_field(config, "architectures"), 0))};
    const char *shown = NULL;
    for (int i = 0; i < BSM_COUNT(names); i++) {
        if (!shown && names[i] && *names[i]) shown = names[i];
        for (const bsm_template *script = bsm_model_scripts; script->name; script++) {
            if (!serves(script, names[i])) continue;
            *found = bsm_script_of_text(strrchr(script->name, '/') + 1, script->text);
            return BSM_OK;
        }
    }
    const char *remedy = "describe it with --architecture FILE.lua, or list its GEMMs in a CSV file for --shapes";
    if (!shown) return BSM_FAIL(BSM_ERROR_ARGUMENT, "it names no model_type; %s", remedy);
    return BSM_FAIL(BSM_ERROR_ARGUMENT, "the architecture '%.64s' is not built in; %s", shown, remedy);
}

const json_object *bsm_text_config(const json_object *whole_config) {
    const json_object *nested = bsm_json_field(whole_config, "text_config");
    return json_object_is_type(nested, json_type_object) ? nested : whole_config;
}

bsm_status bsm_list_weights(const json_object *whole_config, const char *script_path, bsm_weights *weights) {
    static const bsm_script_kind kind = {"weight", sizeof(bsm_weight), open_architecture, read_weight, take_weights};
    bsm_script script;
    BSM_TRY(script_path ? bsm_script_load(script_path, &script) : find_script(whole_config, &script));
    const bsm_status status = bsm_sandbox_run(&script, &kind, &(architecture_run){whole_config, weights, !script_path});
    if (script_path) bsm_script_free(&script);
    return status;
}
