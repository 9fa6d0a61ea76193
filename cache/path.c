// Where a cache lies.
#include "store_internal.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *nonempty_variable(const char *name) {
    const char *value = secure_getenv(name);
    return value && value[0] ? value : NULL;
}

static bool join(char *path, size_t size, const char *start, const char *rest) {
    int length = snprintf(path, size, "%s%s", start, rest);
    return (length >= 0 && (size_t)length < size) || bsm_store_fail(start, "has too long a path");
}

bool bsm_store_default_path(char *path, size_t size) {
    const char *named = nonempty_variable("BLOCKSMITH_CACHE");
    if (named) return join(path, size, named, "");

    // The XDG specification has a relative folder ignored.
    const char *cache_home = nonempty_variable("XDG_CACHE_HOME");
    if (cache_home && cache_home[0] == '/') return join(path, size, cache_home, "/blocksmith/cache.db");

    const char *home = nonempty_variable("HOME");
    if (home) return join(path, size, home, "/.cache/blocksmith/cache.db");
    return bsm_store_fail("~/.cache/blocksmith/cache.db", "cannot be found without HOME; set BLOCKSMITH_CACHE");
}

bool bsm_store_make_folders(const char *path) {
    if (path[0] == '~' && strchr(path, '/'))
        return bsm_store_fail(path, "cannot be created: only a shell expands '~', so write the home folder out");
    char *folder = strdup(path);
    if (!folder) return bsm_store_fail(path, "cannot be created: out of memory");

    bool made = true;
    for (char *slash = strchr(folder + 1, '/'); slash && made; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(folder, 0777) != 0 && errno != EEXIST)
            made = bsm_store_fail(path, "cannot be created: folder '%s': %s", folder, strerror(errno));
        *slash = '/';
    }
    // SQLite would try again read-only, and report that the file is missing.
    const char *last = dirname(folder);
    if (made && faccessat(AT_FDCWD, last, W_OK, AT_EACCESS) != 0)
        made = bsm_store_fail(path, "cannot be created: folder '%s': %s", last, strerror(errno));
    free(folder);
    return made;
}
