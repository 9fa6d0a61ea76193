// A table's fields reach the generator as text, so its parsers and their messages serve Lua too.
#include "sandbox.h"

// Division gives floats in Lua, so 7168 / 8 must count as a whole number.
static bool add_number(lua_State *lua, int index, bsm_line *text) {
    if (lua_type(lua, index) != LUA_TNUMBER) return false;
    int whole;
    const lua_Integer integer = lua_tointegerx(lua, index, &whole);
    if (whole)
        bsm_line_add(text, "%lld", (long long)integer);
    else
        bsm_line_add(text, "%.17g", lua_tonumber(lua, index));
    return true;
}

static bool add_joined_numbers(lua_State *lua, int list, bsm_line *text) {
    enum { NUMBERS_MAX = 8 };
    const lua_Integer count = (lua_Integer)lua_rawlen(lua, list);
    bool valid = count > 0 && count <= NUMBERS_MAX;
    for (lua_Integer i = 1; valid && i <= count; i++) {
        if (i > 1) bsm_line_add(text, "x");
        lua_rawgeti(lua, list, i);
        valid = add_number(lua, -1, text);
        lua_pop(lua, 1);
    }
    return valid;
}

static bool add_value(lua_State *lua, int index, bsm_line *text) {
    switch (lua_type(lua, index)) {
    case LUA_TSTRING:
        bsm_line_add(text, "%s", lua_tostring(lua, index));
        return true;
    case LUA_TBOOLEAN:
        bsm_line_add(text, "%d", lua_toboolean(lua, index));
        return true;
    case LUA_TTABLE:
        return add_joined_numbers(lua, index, text);
    default:
        return add_number(lua, index, text);
    }
}

// The field's key and value are on top of the stack.
static bsm_status read_field(lua_State *lua, bsm_field_setter *set, void *target) {
    const int value = lua_gettop(lua), key = value - 1;
    if (lua_type(lua, key) != LUA_TSTRING)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "the value %s has no field name", bsm_lua_push_text(lua, value));
    const char *name = lua_tostring(lua, key);
    bsm_line text = {0};
    if (!add_value(lua, value, &text))
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s cannot be %s; to try several values, use product", name,
                        bsm_lua_push_text(lua, value));
    return set(target, name, text.text);
}

bsm_status bsm_lua_read_fields(lua_State *lua, int table, bsm_field_setter *set, void *target) {
    const int top = lua_gettop(lua);
    const int count = bsm_lua_push_keys(lua, table);
    bsm_status status = BSM_OK;
    for (int i = 1; i <= count && status == BSM_OK; i++) {
        lua_rawgeti(lua, top + 1, i);
        lua_pushvalue(lua, -1);
        lua_rawget(lua, table);
        status = read_field(lua, set, target);
        lua_settop(lua, top + 1);
    }
    lua_settop(lua, top);
    return status;
}

static int refuse_missing_field(lua_State *lua) {
    return luaL_error(lua, "unknown %s '%s'", lua_tostring(lua, lua_upvalueindex(1)), bsm_lua_push_text(lua, 2));
}

void bsm_lua_make_strict(lua_State *lua, const char *what) {
    lua_newtable(lua);
    lua_pushstring(lua, what);
    lua_pushcclosure(lua, refuse_missing_field, 1);
    lua_setfield(lua, -2, "__index");
    lua_setmetatable(lua, -2);
}
