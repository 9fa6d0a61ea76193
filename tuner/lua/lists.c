// The list functions that spaces and sweeps share. They know nothing of configs or problems.
#include "sandbox.h"

enum { NESTING_MAX = 16 };

static void check_size(lua_State *lua, double count) {
    if (count > BSM_ITEMS_MAX) luaL_error(lua, "a list may hold at most %d items", BSM_ITEMS_MAX);
}

// Moves the value on top of the stack to the end of a list.
static void append(lua_State *lua, int list) {
    const lua_Integer count = (lua_Integer)lua_rawlen(lua, list) + 1;
    check_size(lua, (double)count);
    lua_rawseti(lua, list, count);
}

// A table is a list unless it has a named field. A hole would hide what follows it, so it is an error.
static bool is_list(lua_State *lua, int index) {
    if (!lua_istable(lua, index)) return false;
    lua_Integer count = 0;
    for (lua_pushnil(lua); lua_next(lua, index); lua_pop(lua, 1), count++)
        if (!lua_isinteger(lua, -2)) {
            lua_pop(lua, 2);
            return false;
        }
    for (lua_Integer i = 1; i <= count; i++) {
        if (lua_rawgeti(lua, index, i) == LUA_TNIL) luaL_error(lua, "item %I of a list is nil", i);
        lua_pop(lua, 1);
    }
    return true;
}

// Consumes the value on top of the stack.
// NOLINTNEXTLINE(misc-no-recursion): NESTING_MAX bounds it
static void append_flat(lua_State *lua, int flat, int depth) {
    const int value = lua_gettop(lua);
    luaL_checkstack(lua, 4, NULL);
    if (!is_list(lua, value)) {
        append(lua, flat);
        return;
    }
    if (depth == NESTING_MAX) luaL_error(lua, "lists are nested more than %d deep", NESTING_MAX);
    for (lua_Integer i = 1; lua_rawgeti(lua, value, i) != LUA_TNIL; i++) append_flat(lua, flat, depth + 1);
    lua_settop(lua, value - 1);
}

int bsm_lua_push_flat(lua_State *lua, int index) {
    index = lua_absindex(lua, index);
    lua_newtable(lua);
    const int flat = lua_gettop(lua);
    lua_pushvalue(lua, index);
    append_flat(lua, flat, 0);
    return (int)lua_rawlen(lua, flat);
}

// filter(list, keep)
static int filter(lua_State *lua) {
    enum { LIST = 1, KEEP, FLAT, KEPT };
    luaL_checktype(lua, LIST, LUA_TTABLE);
    luaL_checktype(lua, KEEP, LUA_TFUNCTION);
    lua_settop(lua, KEEP);
    const int count = bsm_lua_push_flat(lua, LIST);
    lua_newtable(lua);
    for (int i = 1; i <= count; i++) {
        lua_pushvalue(lua, KEEP);
        lua_rawgeti(lua, FLAT, i);
        lua_call(lua, 1, 1);
        if (lua_toboolean(lua, -1)) {
            lua_rawgeti(lua, FLAT, i);
            append(lua, KEPT);
        }
        lua_settop(lua, KEPT);
    }
    return 1;
}

// range(first, last [, step])
static int range(lua_State *lua) {
    const lua_Integer first = luaL_checkinteger(lua, 1), last = luaL_checkinteger(lua, 2);
    const lua_Integer step = luaL_optinteger(lua, 3, 1);
    luaL_argcheck(lua, step > 0, 3, "the step must be positive");
    lua_newtable(lua);
    const int list = lua_gettop(lua);
    for (lua_Integer value = first; value <= last;) {
        lua_pushinteger(lua, value);
        append(lua, list);
        if (__builtin_add_overflow(value, step, &value)) break;
    }
    return 1;
}

// A pair is copied too, so that changing one item's tile does not change another's.
// NOLINTNEXTLINE(misc-no-recursion): depth_left bounds it
static void push_copy(lua_State *lua, int index, int depth_left) {
    index = lua_absindex(lua, index);
    if (!lua_istable(lua, index) || depth_left == 0) {
        lua_pushvalue(lua, index);
        return;
    }
    luaL_checkstack(lua, 6, NULL);
    lua_newtable(lua);
    const int copy = lua_gettop(lua);
    for (lua_pushnil(lua); lua_next(lua, index); lua_pop(lua, 1)) {
        lua_pushvalue(lua, -2);
        push_copy(lua, -2, depth_left - 1);
        lua_rawset(lua, copy);
    }
    if (lua_getmetatable(lua, index)) lua_setmetatable(lua, copy);
}

// Replaces a list by one that has, for each of its items, a copy with each of the values under `key`.
static void multiply(lua_State *lua, int list, int key, int values) {
    const lua_Integer item_count = (lua_Integer)lua_rawlen(lua, list);
    const lua_Integer value_count = (lua_Integer)lua_rawlen(lua, values);
    check_size(lua, (double)item_count * (double)value_count);
    lua_newtable(lua);
    const int result = lua_gettop(lua);
    for (lua_Integer i = 1; i <= item_count; i++) {
        if (lua_rawgeti(lua, list, i) != LUA_TTABLE)
            luaL_error(lua, "product needs a list of tables, but item %I is a %s", i, luaL_typename(lua, -1));
        for (lua_Integer j = 1; j <= value_count; j++) {
            push_copy(lua, result + 1, 2);
            lua_pushvalue(lua, key);
            lua_rawgeti(lua, values, j);
            push_copy(lua, -1, 1);
            lua_remove(lua, -2);
            lua_settable(lua, -3);
            append(lua, result);
        }
        lua_pop(lua, 1);
    }
    lua_replace(lua, list);
}

// Replaces the value on top of the stack by a list that holds it.
static void enclose(lua_State *lua) {
    lua_createtable(lua, 1, 0);
    lua_insert(lua, -2);
    lua_rawseti(lua, -2, 1);
}

// product([list,] axes)
static int product(lua_State *lua) {
    enum { LIST = 1, AXES, KEYS, KEY, VALUES };
    luaL_checktype(lua, 1, LUA_TTABLE);
    if (lua_gettop(lua) == 1) {
        lua_newtable(lua);
        enclose(lua);
        lua_insert(lua, LIST);
    } else {
        luaL_checktype(lua, AXES, LUA_TTABLE);
        luaL_argcheck(lua, lua_gettop(lua) == AXES, AXES + 1, "product takes a list and one table of axes");
        bsm_lua_push_flat(lua, LIST);
        lua_replace(lua, LIST);
    }

    const int axis_count = bsm_lua_push_keys(lua, AXES);
    for (int i = 1; i <= axis_count; i++) {
        lua_rawgeti(lua, KEYS, i);
        lua_pushvalue(lua, KEY);
        lua_rawget(lua, AXES);
        if (!is_list(lua, VALUES)) enclose(lua);
        multiply(lua, LIST, KEY, VALUES);
        lua_settop(lua, KEYS);
    }
    lua_settop(lua, LIST);
    return 1;
}

void bsm_lua_open_lists(lua_State *lua) {
    lua_register(lua, "filter", filter);
    lua_register(lua, "product", product);
    lua_register(lua, "range", range);
}
