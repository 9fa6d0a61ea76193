// Inline SVG with two logarithmic axes, and text that is safe in it and in HTML.
#ifndef BSM_PLOT_H
#define BSM_PLOT_H

#include <stdio.h>

// Writes the text, escaped for elements and quoted attributes alike, between two pieces of markup.
void bsm_write_html(const char *before, const char *text, const char *after, FILE *page);

typedef struct {
    const char *label;
    double base;     // of the ticks: 2 or 10
    double min, max; // both 0 until a value is included
} bsm_axis;

// Widens the axis to hold a value. One that no logarithmic axis of ours can hold is drawn at the edge.
void bsm_axis_include(bsm_axis *axis, double value);

typedef struct {
    FILE *page;
    int width, height;
    bsm_axis x, y;
} bsm_plot;

typedef struct {
    double x, y;
} bsm_point;

// Rounds the axes out to their ticks, and draws them.
void bsm_plot_begin(bsm_plot *plot, const char *description);
void bsm_plot_end(const bsm_plot *plot);

// `style` is a CSS class of the page.
void bsm_plot_line(const bsm_plot *plot, bsm_point from, bsm_point to, const char *style);
void bsm_plot_dot(const bsm_plot *plot, bsm_point at, const char *style, const char *tooltip);

// Writes just above a line, up to its end.
void bsm_plot_label(const bsm_plot *plot, bsm_point from, bsm_point to, const char *text);

#endif
