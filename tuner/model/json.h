// Reading JSON files, and the fields of their objects. A field that is null counts as absent.
#ifndef BSM_JSON_H
#define BSM_JSON_H

#include "base/status.h"

#include <json-c/json.h>
#include <stdbool.h>

// The caller releases the object with json_object_put.
bsm_status bsm_json_read_object(const char *path, json_object **object);

// NULL if the field is absent, or if `object` is not an object.
const json_object *bsm_json_field(const json_object *object, const char *name);

// Empty unless the field is a string.
const char *bsm_json_text(const json_object *object, const char *name);

// These take any value, and give 0 or NULL for one of another type.
double bsm_json_number(const json_object *value);
const char *bsm_json_string(const json_object *value);
size_t bsm_json_count(const json_object *list);
const json_object *bsm_json_item(const json_object *list, size_t index);

#endif
