// From what a user calls a model to its config.json.
#include "weights.h"

#include "file.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static bool is_hub_name(const char *model) {
    const char *slash = strchr(model, '/');
    return slash && slash != model && *model != '.' && slash[1] && !strchr(slash + 1, '/') && !strstr(slash, ".json");
}

// The hub's client takes its cache folder from the first of these that is set.
static bsm_status find_in_hub_cache(const char *name, char path[PATH_MAX]) {
    static const struct {
        const char *variable, *below;
    } folders[] = {{"HF_HUB_CACHE", ""},
                   {"HF_HOME", "/hub"},
                   {"XDG_CACHE_HOME", "/huggingface/hub"},
                   {"HOME", "/.cache/huggingface/hub"}};
    char repository[PATH_MAX / 2] = "";
    const int owner_length = (int)strcspn(name, "/");
    for (size_t i = 0; i < sizeof folders / sizeof *folders && !*repository; i++) {
        const char *folder = getenv(folders[i].variable);
        if (folder && *folder)
            snprintf(repository, sizeof repository, "%s%s/models--%.*s--%s", folder, folders[i].below, owner_length,
                     name, name + owner_length + 1);
    }
    char *revision = NULL;
    size_t length = 0;
    snprintf(path, PATH_MAX, "%s/refs/main", repository);
    if (bsm_read_file(path, &revision, &length) != BSM_OK)
        return BSM_FAIL(BSM_ERROR_ARGUMENT,
                        "'%.200s' is no file or folder, nor a model in the Hugging Face cache; "
                        "'hf download %.200s config.json' puts it there",
                        name, name);
    snprintf(path, PATH_MAX, "%s/snapshots/%.*s/config.json", repository, (int)strspn(revision, "0123456789abcdef"),
             revision);
    free(revision);
    return BSM_OK;
}

bsm_status bsm_find_config(const char *model, char path[PATH_MAX]) {
    struct stat found;
    const bool exists = stat(model, &found) == 0;
    if (!exists && is_hub_name(model)) return find_in_hub_cache(model, path);
    snprintf(path, PATH_MAX, "%s%s", model, exists && S_ISDIR(found.st_mode) ? "/config.json" : "");
    return BSM_OK;
}
