// Command-line flags. One list of them gives both the parser and the help.
#ifndef BSM_FLAGS_H
#define BSM_FLAGS_H

#include "base/text.h"
#include "table.h"

#include <stdio.h>

typedef struct bsm_flag bsm_flag;
typedef bsm_status bsm_flag_setter(const bsm_flag *flag, const char *value);

struct bsm_flag {
    const char *name;  // an underscore is typed as a dash
    const char *value; // what the help calls its value, or NULL for a switch, which is set to "1"
    const char *help;
    bsm_flag_setter *set;
    void *target;
    const char *const *choices; // for the help, which skips NULL
    int choice_count;
    bool repeats;
    char letter; // its short form, or 0
};

// The values of flags that repeat, in the order in which they were typed.
typedef struct {
    struct bsm_flag_value {
        const char *name, *text;
    } * items; // from malloc
    int count;
} bsm_flag_values;

enum { BSM_FLAGS_MAX = 96 };

// A zeroed list is empty.
typedef struct {
    bsm_flag flags[BSM_FLAGS_MAX];
    bool given[BSM_FLAGS_MAX];
    int count;
    bool wants_help;
    bsm_flag_values *files; // takes the arguments that are not flags; NULL refuses them
} bsm_flags;

void bsm_flags_add(bsm_flags *flags, bsm_flag flag);
void bsm_flags_heading(bsm_flags *flags, const char *heading); // in the help, over the flags that follow

// Takes --name value and --name=value. With --help or -h anywhere, it sets wants_help and never fails. `arguments` is a
// tail of main's argv, into which the targets keep pointers.
bsm_status bsm_flags_parse(bsm_flags *flags, int count, char *const *arguments);
bool bsm_flag_given(const bsm_flags *flags, const char *name);
void bsm_flags_help(const bsm_flags *flags, FILE *out);

// The flag as it is typed, such as "--fast-accum".
bsm_line bsm_flag_text(const char *name);

// ---- Setters, each with the type of its target

bsm_flag_setter bsm_set_text;    // const char *
bsm_flag_setter bsm_set_switch;  // bool
bsm_flag_setter bsm_set_count;   // int, from 0
bsm_flag_setter bsm_set_seconds; // double, above 0, from a number with s, m or h
bsm_flag_setter bsm_set_choice;  // int or an enum: the index in `choices`
bsm_flag_setter bsm_set_another; // bsm_flag_values

// ---- What every command-line program of ours shares

// --format table|csv|json
void bsm_add_format_flag(bsm_flags *flags, bsm_table_format *format);

// Writes a line to standard error, after the program's name.
void bsm_note(const char *format, ...) __attribute__((format(printf, 1, 2)));

// 0, 2 for wrong usage, or 1 for any other failure.
int bsm_exit_status(bsm_status status);

#endif
