// Lua's own hooks cannot interrupt its library, where one string.find can run for years. So a script runs in a child
// process that a timer ends, and notes each line that it reaches in memory which it shares with its parent.
#include "sandbox.h"

#include "file.h"

#include <errno.h>
#include <signal.h>
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

// Lua cuts a long chunk name short, so it gets this one, and messages get the file's name afterwards.
#define CHUNK_NAME "script"

typedef enum { UNFINISHED, SUCCEEDED, FAILED } verdict;

typedef struct {
    verdict verdict;
    int line; // the latest that the script reached; 0 before it starts and after it returns
    char message[BSM_MESSAGE_MAX];
    int count;
    alignas(max_align_t) unsigned char items[];
} report;

typedef struct {
    const bsm_script *script;
    const bsm_script_kind *kind;
    const void *context;
    report *report;
    size_t bytes_left;
} sandbox;

bsm_script bsm_script_of_text(const char *name, const char *text) {
    return (bsm_script){name, (char *)text, text ? strlen(text) : 0, .seconds_max = 5, .megabytes_max = 256};
}

bsm_status bsm_script_load(const char *path, bsm_script *script) {
    *script = bsm_script_of_text(path, NULL);
    BSM_TRY(bsm_read_file(path, &script->text, &script->length));
    if (strlen(script->text) == script->length) return BSM_OK;
    bsm_script_free(script);
    return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s is not UTF-8 text; save it as UTF-8", path);
}

void bsm_script_free(bsm_script *script) {
    free(script->text);
    script->text = NULL;
}

// ---- The child

static sandbox *sandbox_of(lua_State *lua) {
    void *box;
    lua_getallocf(lua, &box);
    return box;
}

static void *allocate(void *context, void *block, size_t old_bytes, size_t new_bytes) {
    sandbox *box = context;
    const size_t available = box->bytes_left + (block ? old_bytes : 0); // with no block, old_bytes is a type tag
    if (new_bytes > available) return NULL;
    if (new_bytes == 0) free(block);
    void *moved = new_bytes ? realloc(block, new_bytes) : NULL;
    if (moved || new_bytes == 0) box->bytes_left = available - new_bytes;
    return moved;
}

// Our own helpers may be Lua too, and their lines are not the script's.
static void note_line(lua_State *lua, lua_Debug *debug) {
    lua_getinfo(lua, "S", debug);
    if (!strcmp(debug->source, "=" CHUNK_NAME)) sandbox_of(lua)->report->line = debug->currentline;
}

static void load_script(lua_State *lua, const bsm_script *script) {
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    const size_t mark_bytes = sizeof byte_order_mark - 1;
    const size_t skip = strncmp(script->text, byte_order_mark, mark_bytes) == 0 ? mark_bytes : 0;
    // Text only: crafted bytecode can take over the interpreter.
    if (luaL_loadbufferx(lua, script->text + skip, script->length - skip, "=" CHUNK_NAME, "t") != LUA_OK)
        lua_error(lua);
}

static void read_result(lua_State *lua, const sandbox *box) {
    const bsm_script_kind *kind = box->kind;
    if (lua_gettop(lua) != 1 || lua_isnil(lua, 1))
        luaL_error(lua, "the script must return one list of %ss", kind->item_name);

    const int count = bsm_lua_push_flat(lua, 1);
    const int list = lua_gettop(lua);
    for (int i = 0; i < count; i++) {
        lua_rawgeti(lua, list, i + 1);
        const int item = lua_gettop(lua);
        if (kind->read_item(lua, item, box->context, box->report->items + (size_t)i * kind->item_bytes) != BSM_OK)
            luaL_error(lua, "%s, in returned %s %d: %s", bsm_last_error(), kind->item_name, i + 1,
                       bsm_lua_push_text(lua, item));
        lua_settop(lua, list);
    }
    box->report->count = count;
}

static int run_protected(lua_State *lua) {
    const sandbox *box = sandbox_of(lua);
    bsm_lua_open_standard(lua);
    bsm_lua_open_lists(lua);
    if (box->kind->open) box->kind->open(lua, box->context);
    lua_pushglobaltable(lua);
    bsm_lua_make_strict(lua, "variable");
    lua_settop(lua, 0);

    load_script(lua, box->script);
    lua_sethook(lua, note_line, LUA_MASKLINE, 0);
    lua_call(lua, 0, LUA_MULTRET);
    box->report->line = 0;
    read_result(lua, box);
    return 0;
}

static int describe_error(lua_State *lua) {
    bsm_lua_push_text(lua, 1);
    return 1;
}

static void start_timer(double seconds) {
    sigset_t timer_signal;
    sigemptyset(&timer_signal);
    sigaddset(&timer_signal, SIGPROF);
    sigprocmask(SIG_UNBLOCK, &timer_signal, NULL);
    signal(SIGPROF, SIG_DFL);
    // Processor time, so that a busy machine does not fail a good script.
    const long microseconds = (long)(seconds * 1e6);
    setitimer(ITIMER_PROF, &(struct itimerval){.it_value = {microseconds / 1000000, microseconds % 1000000}}, NULL);
}

static _Noreturn void run_child(sandbox *box) {
    start_timer(box->script->seconds_max);
    lua_State *lua = lua_newstate(allocate, box);
    int result = LUA_ERRMEM;
    if (lua) {
        lua_pushcfunction(lua, describe_error);
        lua_pushcfunction(lua, run_protected);
        result = lua_pcall(lua, 0, 0, 1);
    }

    report *out = box->report;
    if (result == LUA_ERRMEM)
        snprintf(out->message, sizeof out->message, "the script needs more than %d MB of memory",
                 box->script->megabytes_max);
    else if (result != LUA_OK)
        snprintf(out->message, sizeof out->message, "%s", lua_tostring(lua, -1));
    out->verdict = result == LUA_OK ? SUCCEEDED : FAILED;
    _exit(0);
}

// ---- The parent

static bsm_status fail_in_script(const bsm_script *script, int line, const char *message) {
    const size_t name_length = strlen(CHUNK_NAME);
    if (!strncmp(message, CHUNK_NAME ":", name_length + 1))
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s%s", script->name, message + name_length);
    if (line > 0) return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s:%d: %s", script->name, line, message);
    return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s: %s", script->name, message);
}

static bsm_status run_and_wait(sandbox *box) {
    const bsm_script *script = box->script;
    const pid_t child = fork();
    if (child < 0)
        return BSM_FAIL(BSM_ERROR_MEMORY, "cannot start a process for %s: %s", script->name, strerror(errno));
    if (child == 0) run_child(box);

    int ending = 0;
    while (waitpid(child, &ending, 0) < 0 && errno == EINTR) continue;
    const report *out = box->report;
    if (out->verdict == SUCCEEDED) return BSM_OK;
    if (out->verdict == FAILED) return fail_in_script(script, out->line, out->message);

    const char *cause = WIFSIGNALED(ending) ? strsignal(WTERMSIG(ending)) : "it left no result";
    const bsm_line message = WIFSIGNALED(ending) && WTERMSIG(ending) == SIGPROF
                                 ? bsm_line_of("the script was stopped after %g seconds", script->seconds_max)
                                 : bsm_line_of("the script's process died: %s", cause);
    return fail_in_script(script, out->line, message.text);
}

bsm_status bsm_sandbox_run(const bsm_script *script, const bsm_script_kind *kind, void *context) {
    const size_t bytes = sizeof(report) + BSM_ITEMS_MAX * kind->item_bytes;
    report *shared = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED) return BSM_OUT_OF_MEMORY();

    sandbox box = {script, kind, context, shared, (size_t)script->megabytes_max << 20};
    bsm_status status = run_and_wait(&box);
    if (status == BSM_OK) {
        status = kind->take_items(context, shared->items, shared->count);
        if (status != BSM_OK) bsm_set_error("%s: %s", script->name, bsm_last_error());
    }
    munmap(shared, bytes);
    return status;
}
