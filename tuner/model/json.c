#include "json.h"

#include "file.h"

#include <stdlib.h>
#include <string.h>

enum { SIZE_LIMIT = 1 << 24 }; // so that products of two sizes cannot overflow

bsm_status bsm_json_read_object(const char *path, json_t **object) {
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    char *text = NULL;
    size_t length = 0;
    BSM_TRY(bsm_read_file(path, &text, &length));
    const size_t start = strncmp(text, byte_order_mark, 3) == 0 ? 3 : 0;
    json_error_t error;
    *object = json_loadb(text + start, length - start, JSON_DECODE_INT_AS_REAL, &error);
    free(text);
    if (!*object) return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s is not JSON: line %d: %s", path, error.line, error.text);
    if (json_is_object(*object)) return BSM_OK;
    json_decref(*object);
    *object = NULL;
    return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s holds a JSON list, not an object", path);
}

const json_t *bsm_json_field(const json_t *object, const char *name) {
    const json_t *value = json_object_get(object, name);
    return json_is_null(value) ? NULL : value;
}

const char *bsm_json_text(const json_t *object, const char *name) {
    const char *text = json_string_value(bsm_json_field(object, name));
    return text ? text : "";
}

static int64_t read_size(bsm_json_reader *reader, const char *name, int min) {
    const json_t *value = bsm_json_field(reader->object, name);
    const double size = json_number_value(value);
    if (json_is_number(value) && size >= min && size <= SIZE_LIMIT && size == (int)size) return (int)size;
    if (reader->status == BSM_OK)
        reader->status =
            value ? BSM_FAIL(BSM_ERROR_ARGUMENT, "%s must be a whole number from %d to %d", name, min, SIZE_LIMIT)
                  : BSM_FAIL(BSM_ERROR_ARGUMENT, "%s is missing", name);
    return 1;
}

int64_t bsm_json_size(bsm_json_reader *reader, const char *name) { return read_size(reader, name, 1); }

int64_t bsm_json_size_or(bsm_json_reader *reader, const char *name, int64_t if_absent) {
    return bsm_json_field(reader->object, name) ? read_size(reader, name, if_absent > 0) : if_absent;
}

bool bsm_json_flag(bsm_json_reader *reader, const char *name, bool if_absent) {
    const json_t *value = bsm_json_field(reader->object, name);
    if (value && !json_is_boolean(value) && reader->status == BSM_OK)
        reader->status = BSM_FAIL(BSM_ERROR_ARGUMENT, "%s must be true or false", name);
    return value ? json_is_true(value) : if_absent;
}
