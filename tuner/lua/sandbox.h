// Runs a script within its limits, and brings back the list that it returns as plain data.
#ifndef BSM_SANDBOX_H
#define BSM_SANDBOX_H

#include "script.h"

#include <lauxlib.h>
#include <lua.h>

// The most items that a script may return, or ask of product and range.
enum { BSM_ITEMS_MAX = BSM_SPACE_MAX };

// What one kind of script is given, and what it returns. `open` and `read_item` run in the child and may raise.
typedef struct {
    const char *item_name; // such as "config"
    size_t item_bytes;
    void (*open)(lua_State *lua, const void *context); // may be NULL
    bsm_status (*read_item)(lua_State *lua, int index, const void *context, void *item);
    bsm_status (*take_items)(void *context, const void *items, int count); // in the caller's process
} bsm_script_kind;

bsm_status bsm_sandbox_run(const bsm_script *script, const bsm_script_kind *kind, void *context);

// ---- For the functions that scripts call. All of these may raise.

// standard.c: the part of Lua's library that is safe, changed where it would differ from run to run.
void bsm_lua_open_standard(lua_State *lua);
// Pushes a list of the table's keys in the order of `pairs`, and returns their number.
int bsm_lua_push_keys(lua_State *lua, int table);
// Pushes a value's text, as `tostring` gives it.
const char *bsm_lua_push_text(lua_State *lua, int index);

// lists.c: product, filter and range.
void bsm_lua_open_lists(lua_State *lua);
// Pushes one list of all that the value holds, at any depth, other than lists; and returns its length.
int bsm_lua_push_flat(lua_State *lua, int index);

// records.c: tables with named fields.
typedef bsm_status bsm_field_setter(void *target, const char *name, const char *value);
// Calls `set` with the text of each field, in the order of their names.
bsm_status bsm_lua_read_fields(lua_State *lua, int table, bsm_field_setter *set, void *target);
// Makes it an error to read a field that the table on top of the stack lacks.
void bsm_lua_make_strict(lua_State *lua, const char *what);

#endif
