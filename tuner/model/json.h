// Reading JSON files, and the fields of their objects. A field that is null counts as absent.
#ifndef BSM_JSON_H
#define BSM_JSON_H

#include "base/status.h"

#include <jansson.h>
#include <stdbool.h>

// The caller releases the object with json_decref.
bsm_status bsm_json_read_object(const char *path, json_t **object);

// NULL if the field is absent, or if `object` is not an object.
const json_t *bsm_json_field(const json_t *object, const char *name);

// Empty unless the field is a string.
const char *bsm_json_text(const json_t *object, const char *name);

// Reads fields one after another. The first fault is latched, and a faulty field reads as 1 or false.
typedef struct {
    const json_t *object;
    bsm_status status;
} bsm_json_reader;

int64_t bsm_json_size(bsm_json_reader *reader, const char *name);                       // from 1
int64_t bsm_json_size_or(bsm_json_reader *reader, const char *name, int64_t if_absent); // from 0, if that is usual
bool bsm_json_flag(bsm_json_reader *reader, const char *name, bool if_absent);

#endif
