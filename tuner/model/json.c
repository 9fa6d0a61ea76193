#include "json.h"

#include "file.h"

#include <stdlib.h>
#include <string.h>

// json-c reads the Infinity and NaN that Python writes.
static bsm_status parse(const char *path, const char *text, size_t length, json_object **value) {
    json_tokener *tokener = json_tokener_new();
    if (!tokener) return BSM_OUT_OF_MEMORY();
    json_tokener_set_flags(tokener, JSON_TOKENER_STRICT | JSON_TOKENER_VALIDATE_UTF8);
    *value = json_tokener_parse_ex(tokener, text, (int)length + 1);
    const enum json_tokener_error error = json_tokener_get_error(tokener);
    const size_t end = json_tokener_get_parse_end(tokener);
    json_tokener_free(tokener);

    int line = 1;
    for (size_t i = 0; i < end; i++) line += text[i] == '\n';
    if (error == json_tokener_error_parse_utf8_string || strlen(text) != length)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s is not UTF-8 text (line %d); save it as UTF-8", path, line);
    if (error != json_tokener_success)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s is not JSON: line %d: %s", path, line, json_tokener_error_desc(error));
    if (json_object_is_type(*value, json_type_object)) return BSM_OK;
    return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s holds a JSON %s, not an object", path,
                    json_type_to_name(json_object_get_type(*value)));
}

bsm_status bsm_json_read_object(const char *path, json_object **object) {
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    char *text = NULL;
    size_t length = 0;
    BSM_TRY(bsm_read_file(path, &text, &length));
    const size_t start = strncmp(text, byte_order_mark, 3) == 0 ? 3 : 0;
    json_object *value = NULL;
    const bsm_status status = parse(path, text + start, length - start, &value);
    free(text);
    if (status == BSM_OK)
        *object = value;
    else
        json_object_put(value);
    return status;
}

const json_object *bsm_json_field(const json_object *object, const char *name) {
    return json_object_object_get(object, name);
}

const char *bsm_json_text(const json_object *object, const char *name) {
    const char *text = bsm_json_string(bsm_json_field(object, name));
    return text ? text : "";
}

static bool is_number(const json_object *value) {
    return json_object_is_type(value, json_type_int) || json_object_is_type(value, json_type_double);
}

double bsm_json_number(const json_object *value) { return is_number(value) ? json_object_get_double(value) : 0; }

const char *bsm_json_string(const json_object *value) {
    return json_object_is_type(value, json_type_string) ? json_object_get_string((json_object *)value) : NULL;
}

size_t bsm_json_count(const json_object *list) {
    return json_object_is_type(list, json_type_array) ? json_object_array_length(list) : 0;
}

const json_object *bsm_json_item(const json_object *list, size_t index) {
    return index < bsm_json_count(list) ? json_object_array_get_idx(list, index) : NULL;
}
