// Chooses the script that knows a config's architecture.
#include "weights.h"

#include "base/numbers.h"
#include "search/templates.h"

#include <string.h>

extern const bsm_template bsm_model_scripts[]; // blocks.lua, and then each architecture; ends with a NULL name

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
    bsm_script script;
    BSM_TRY(script_path ? bsm_script_load(script_path, &script) : find_script(whole_config, &script));
    const bsm_status status = bsm_script_architecture(&script, bsm_model_scripts[0].text, whole_config, weights);
    if (script_path) bsm_script_free(&script);
    return status;
}
