// Stock Lua differs from run to run in four places: the order of a table's keys, the pivots of table.sort, the seed of
// math.random, and addresses in text. Each is replaced here.
#include "sandbox.h"

#include "base/numbers.h"

#include <limits.h>
#include <lualib.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

// ---- A stable sort

// Whether the value at -2 comes before the one at -1. It leaves the stack as it was.
typedef bool ordering(lua_State *lua);

// Merges the sorted runs from `first` to `middle` and from there to `last`.
static void merge(lua_State *lua, int list, lua_Integer first, lua_Integer middle, lua_Integer last, ordering *before) {
    const int scratch = lua_gettop(lua);
    const lua_Integer left_count = middle - first + 1;
    for (lua_Integer i = 0; i < left_count; i++) {
        lua_rawgeti(lua, list, first + i);
        lua_rawseti(lua, scratch, i + 1);
    }
    for (lua_Integer left = 1, right = middle + 1, out = first; left <= left_count; out++) {
        lua_rawgeti(lua, list, right);
        lua_rawgeti(lua, scratch, left);
        const bool take_right = right <= last && before(lua);
        lua_remove(lua, take_right ? -1 : -2);
        lua_rawseti(lua, list, out);
        right += take_right;
        left += !take_right;
    }
}

static void sort_list(lua_State *lua, int list, ordering *before) {
    const lua_Unsigned length = lua_rawlen(lua, list);
    if (length > INT_MAX) luaL_error(lua, "the list is too long to sort");
    const lua_Integer count = (lua_Integer)length;
    lua_newtable(lua); // the scratch list of merge()
    for (lua_Integer width = 1; width < count; width *= 2)
        for (lua_Integer first = 1; first + width <= count; first += 2 * width)
            merge(lua, list, first, first + width - 1, BSM_MIN(first + 2 * width - 1, count), before);
    lua_pop(lua, 1);
}

static bool less_than(lua_State *lua) { return lua_compare(lua, -2, -1, LUA_OPLT); }

static bool second_argument_says(lua_State *lua) {
    lua_pushvalue(lua, 2);
    lua_pushvalue(lua, -3);
    lua_pushvalue(lua, -3);
    lua_call(lua, 2, 1);
    const bool before = lua_toboolean(lua, -1);
    lua_pop(lua, 1);
    return before;
}

static int table_sort(lua_State *lua) {
    luaL_checktype(lua, 1, LUA_TTABLE);
    lua_settop(lua, 2);
    if (!lua_isnil(lua, 2)) luaL_checktype(lua, 2, LUA_TFUNCTION);
    sort_list(lua, 1, lua_isnil(lua, 2) ? less_than : second_argument_says);
    return 0;
}

// ---- Keys in order: booleans, then numbers, then strings

static bool key_before(lua_State *lua) {
    const int first = lua_type(lua, -2), second = lua_type(lua, -1);
    if (first == LUA_TTABLE || first == LUA_TFUNCTION || second == LUA_TTABLE || second == LUA_TFUNCTION)
        luaL_error(lua, "cannot go through a table whose keys are tables or functions: they have no fixed order");
    if (first != second) return first < second;
    return first == LUA_TBOOLEAN ? lua_toboolean(lua, -2) < lua_toboolean(lua, -1) : less_than(lua);
}

int bsm_lua_push_keys(lua_State *lua, int table) {
    table = lua_absindex(lua, table);
    luaL_checkstack(lua, 12, NULL);
    lua_newtable(lua);
    const int keys = lua_gettop(lua);
    int count = 0;
    for (lua_pushnil(lua); lua_next(lua, table);) {
        lua_copy(lua, -2, -1);
        lua_rawseti(lua, keys, ++count);
    }
    sort_list(lua, keys, key_before);
    return count;
}

static int pairs_step(lua_State *lua) {
    const int table = lua_upvalueindex(1), keys = lua_upvalueindex(2), position = lua_upvalueindex(3);
    for (lua_Integer i = lua_tointeger(lua, position) + 1; lua_rawgeti(lua, keys, i) != LUA_TNIL; i++) {
        lua_pushinteger(lua, i);
        lua_replace(lua, position);
        lua_pushvalue(lua, -1);
        if (lua_rawget(lua, table) != LUA_TNIL) return 2;
        lua_pop(lua, 2); // the loop's body has removed this field
    }
    return 1;
}

static int pairs(lua_State *lua) {
    luaL_checktype(lua, 1, LUA_TTABLE);
    lua_settop(lua, 1);
    bsm_lua_push_keys(lua, 1);
    lua_pushinteger(lua, 0);
    lua_pushcclosure(lua, pairs_step, 3);
    return 1;
}

// The upvalue of `next` maps each table to its last traversal: the sorted keys, and at [0] the position reached.
enum { NEXT_TABLE = 1, NEXT_KEY, NEXT_TRAVERSAL };

static lua_Integer position_in_traversal(lua_State *lua) {
    lua_rawgeti(lua, NEXT_TRAVERSAL, 0);
    const lua_Integer position = lua_tointeger(lua, -1);
    lua_pop(lua, 1);
    return position;
}

static bool traversal_is_at_key(lua_State *lua) {
    if (!lua_istable(lua, NEXT_TRAVERSAL)) return false;
    lua_rawgeti(lua, NEXT_TRAVERSAL, position_in_traversal(lua));
    const bool is_at_key = lua_rawequal(lua, -1, NEXT_KEY);
    lua_pop(lua, 1);
    return is_at_key;
}

// Pops a traversal, or nil, and keeps it for the table.
static void keep_traversal(lua_State *lua) {
    lua_replace(lua, NEXT_TRAVERSAL);
    lua_pushvalue(lua, NEXT_TABLE);
    lua_pushvalue(lua, NEXT_TRAVERSAL);
    lua_rawset(lua, lua_upvalueindex(1));
}

// next(t) is often only a test for emptiness, so it finds the least key without sorting.
static int first_field(lua_State *lua) {
    for (lua_pushnil(lua); lua_next(lua, NEXT_TABLE); lua_pop(lua, 1)) {
        lua_copy(lua, NEXT_KEY, -1);
        if (key_before(lua) || lua_isnil(lua, NEXT_KEY)) lua_copy(lua, -2, NEXT_KEY);
    }
    if (traversal_is_at_key(lua)) { // the new traversal must not resume an abandoned one, which may lack keys
        lua_pushnil(lua);
        keep_traversal(lua);
    }
    lua_pushvalue(lua, NEXT_KEY);
    if (lua_isnil(lua, NEXT_KEY)) return 1;
    lua_pushvalue(lua, NEXT_KEY);
    lua_rawget(lua, NEXT_TABLE);
    return 2;
}

// Sorts the keys, and returns how many of them do not come after the given key.
static lua_Integer start_traversal(lua_State *lua) {
    const int count = bsm_lua_push_keys(lua, NEXT_TABLE);
    keep_traversal(lua);
    int passed = 0;
    for (bool is_after = false; passed < count && !is_after; passed += !is_after) {
        lua_pushvalue(lua, NEXT_KEY);
        lua_rawgeti(lua, NEXT_TRAVERSAL, passed + 1);
        is_after = key_before(lua);
        lua_pop(lua, 2);
    }
    return passed;
}

static int next(lua_State *lua) {
    luaL_checktype(lua, NEXT_TABLE, LUA_TTABLE);
    lua_settop(lua, NEXT_KEY);
    lua_pushvalue(lua, NEXT_TABLE);
    lua_rawget(lua, lua_upvalueindex(1));
    if (lua_isnil(lua, NEXT_KEY)) return first_field(lua);

    lua_Integer position = traversal_is_at_key(lua) ? position_in_traversal(lua) : start_traversal(lua);
    while (lua_rawgeti(lua, NEXT_TRAVERSAL, ++position) != LUA_TNIL) {
        lua_pushinteger(lua, position);
        lua_rawseti(lua, NEXT_TRAVERSAL, 0);
        lua_pushvalue(lua, -1);
        if (lua_rawget(lua, NEXT_TABLE) != LUA_TNIL) return 2;
        lua_pop(lua, 2); // the script has removed this field
    }
    keep_traversal(lua);
    lua_pushnil(lua);
    return 1;
}

static void register_next(lua_State *lua) {
    lua_newtable(lua);
    lua_newtable(lua);
    lua_pushliteral(lua, "k"); // a traversal must not keep its table alive
    lua_setfield(lua, -2, "__mode");
    lua_setmetatable(lua, -2);
    lua_pushcclosure(lua, next, 1);
    lua_setglobal(lua, "next");
}

// ---- Text without addresses

// NOLINTBEGIN(misc-no-recursion): depth_left bounds it
static void describe(lua_State *lua, int index, int depth_left, bsm_line *line);

static void describe_table(lua_State *lua, int table, int depth_left, bsm_line *line) {
    const int count = bsm_lua_push_keys(lua, table);
    const int keys = lua_gettop(lua);
    bsm_line_add(line, "{");
    for (int i = 1; i <= count && strlen(line->text) + 1 < sizeof line->text; i++) {
        if (i > 1) bsm_line_add(line, ", ");
        lua_rawgeti(lua, keys, i);
        if (!lua_isinteger(lua, -1) || lua_tointeger(lua, -1) != i) {
            if (lua_type(lua, -1) == LUA_TSTRING)
                bsm_line_add(line, "%s", lua_tostring(lua, -1));
            else
                describe(lua, keys + 1, 0, line);
            bsm_line_add(line, "=");
        }
        lua_rawget(lua, table);
        describe(lua, lua_gettop(lua), depth_left - 1, line);
        lua_settop(lua, keys);
    }
    bsm_line_add(line, "}");
    lua_pop(lua, 1);
}

static void describe(lua_State *lua, int index, int depth_left, bsm_line *line) {
    if (lua_istable(lua, index) && depth_left > 0) {
        describe_table(lua, index, depth_left, line);
    } else if (lua_istable(lua, index) || lua_isfunction(lua, index)) {
        bsm_line_add(line, "%s", luaL_typename(lua, index));
    } else {
        const char *quote = lua_type(lua, index) == LUA_TSTRING ? "\"" : "";
        bsm_line_add(line, "%s%s%s", quote, luaL_tolstring(lua, index, NULL), quote);
        lua_pop(lua, 1);
    }
}
// NOLINTEND(misc-no-recursion)

const char *bsm_lua_push_text(lua_State *lua, int index) {
    enum { DEPTH_SHOWN = 3 };
    index = lua_absindex(lua, index);
    if (!lua_istable(lua, index) && !lua_isfunction(lua, index)) return luaL_tolstring(lua, index, NULL);
    bsm_line line = {0};
    describe(lua, index, DEPTH_SHOWN, &line);
    return lua_pushstring(lua, line.text);
}

static int tostring(lua_State *lua) {
    luaL_checkany(lua, 1);
    bsm_lua_push_text(lua, 1);
    return 1;
}

// Standard output belongs to the listing. The cap keeps an endless loop from waiting on a slow terminal.
static int print(lua_State *lua) {
    enum { PRINTED_BYTES_MAX = 1 << 20 };
    static int printed_bytes; // each run has a process of its own
    const int count = lua_gettop(lua);
    for (int i = 1; i <= BSM_MAX(count, 1); i++) {
        const char *text = i <= count ? bsm_lua_push_text(lua, i) : "";
        printed_bytes += dprintf(STDERR_FILENO, "%.*s%c", PRINTED_BYTES_MAX, text, i < count ? '\t' : '\n');
        if (printed_bytes > PRINTED_BYTES_MAX) return luaL_error(lua, "the script has printed more than 1 MB");
        lua_settop(lua, count);
    }
    return 0;
}

static int call_wrapped(lua_State *lua) {
    lua_pushvalue(lua, lua_upvalueindex(1));
    lua_insert(lua, 1);
    lua_call(lua, lua_gettop(lua) - 1, LUA_MULTRET);
    return lua_gettop(lua);
}

static int string_format(lua_State *lua) {
    size_t length;
    const char *format = luaL_checklstring(lua, 1, &length);
    for (size_t i = 0; i < length; i++) {
        if (format[i] != '%') continue;
        i += 1 + strspn(format + i + 1, "-+ #.0123456789");
        luaL_argcheck(lua, format[i] != 'p', 1, "%p would differ from run to run");
    }
    for (int i = 2; i <= lua_gettop(lua); i++) {
        if (!lua_istable(lua, i) && !lua_isfunction(lua, i)) continue;
        bsm_lua_push_text(lua, i);
        lua_replace(lua, i);
    }
    return call_wrapped(lua);
}

// With no argument, the stock function takes its seed from the clock.
static int math_randomseed(lua_State *lua) {
    luaL_checkinteger(lua, 1);
    return call_wrapped(lua);
}

// ---- The environment

static void keep_base_functions(lua_State *lua) {
    static const char *const kept[] = {"assert", "error", "ipairs", "select", "tonumber", "type"};
    luaL_requiref(lua, LUA_GNAME, luaopen_base, 0);
    lua_newtable(lua);
    for (int i = 0; i < BSM_COUNT(kept); i++) {
        lua_getfield(lua, -2, kept[i]);
        lua_setfield(lua, -2, kept[i]);
    }
    lua_rawseti(lua, LUA_REGISTRYINDEX, LUA_RIDX_GLOBALS);
    lua_pop(lua, 1);
}

// Replaces a function of the library on top of the stack, and gives the new one the old as its upvalue.
static void wrap(lua_State *lua, const char *name, lua_CFunction wrapper) {
    lua_getfield(lua, -1, name);
    lua_pushcclosure(lua, wrapper, 1);
    lua_setfield(lua, -2, name);
}

void bsm_lua_open_standard(lua_State *lua) {
    keep_base_functions(lua);
    register_next(lua);
    lua_register(lua, "pairs", pairs);
    lua_register(lua, "print", print);
    lua_register(lua, "tostring", tostring);

    luaL_requiref(lua, LUA_STRLIBNAME, luaopen_string, 1);
    wrap(lua, "format", string_format);
    luaL_requiref(lua, LUA_TABLIBNAME, luaopen_table, 1);
    wrap(lua, "sort", table_sort);
    luaL_requiref(lua, LUA_MATHLIBNAME, luaopen_math, 1);
    wrap(lua, "randomseed", math_randomseed);
    lua_getfield(lua, -1, "randomseed");
    lua_pushinteger(lua, 0);
    lua_call(lua, 1, 0);
    lua_pop(lua, 3);
}
