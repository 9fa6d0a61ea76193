#include "plot.h"

#include <math.h>
#include <string.h>

enum { LEFT = 58, RIGHT = 22, TOP = 12, BOTTOM = 40 }; // margins, in pixels
enum { X_TICK_SPACING = 42, Y_TICK_SPACING = 22 };     // at least

void bsm_write_html(const char *before, const char *text, const char *after, FILE *page) {
    fputs(before, page);
    for (; *text; text++) {
        if (strchr("&<>\"'", *text))
            fprintf(page, "&#%d;", *text);
        else
            fputc((unsigned char)*text < ' ' ? ' ' : *text, page);
    }
    fputs(after, page);
}

// ---- Axes

static double clamp(double value, double min, double max) { return fmin(fmax(value, min), max); }

void bsm_axis_include(bsm_axis *axis, double value) {
    value = clamp(value, 1e-9, 1e12);
    axis->min = axis->min > 0 ? fmin(axis->min, value) : value;
    axis->max = fmax(axis->max, value);
}

static double power_of(const bsm_axis *axis, double value) { return log2(value) / log2(axis->base); }

static void round_out(bsm_axis *axis) {
    const double slack = 1e-9, low = floor(power_of(axis, axis->min) + slack);
    axis->max = pow(axis->base, fmax(ceil(power_of(axis, axis->max) - slack), low + 1));
    axis->min = pow(axis->base, low);
}

static double share_of(const bsm_axis *axis, double value) {
    return log(clamp(value, axis->min, axis->max) / axis->min) / log(axis->max / axis->min);
}

static bsm_point pixel_of(const bsm_plot *plot, bsm_point point) {
    return (bsm_point){LEFT + share_of(&plot->x, point.x) * (plot->width - LEFT - RIGHT),
                       TOP + (1 - share_of(&plot->y, point.y)) * (plot->height - TOP - BOTTOM)};
}

static void draw_x_tick(const bsm_plot *plot, double x) {
    bsm_plot_line(plot, (bsm_point){x, plot->y.min}, (bsm_point){x, plot->y.max}, "grid");
    const bsm_point at = pixel_of(plot, (bsm_point){x, plot->y.min});
    fprintf(plot->page, "<text x='%.1f' y='%.1f' text-anchor='middle'>%.7g</text>\n", at.x, at.y + 16, x);
}

static void draw_y_tick(const bsm_plot *plot, double y) {
    bsm_plot_line(plot, (bsm_point){plot->x.min, y}, (bsm_point){plot->x.max, y}, "grid");
    const bsm_point at = pixel_of(plot, (bsm_point){plot->x.min, y});
    fprintf(plot->page, "<text x='%.1f' y='%.1f' text-anchor='end'>%.7g</text>\n", at.x - 6, at.y + 4, y);
}

static void draw_ticks(const bsm_plot *plot, const bsm_axis *axis, int room_for,
                       void (*draw)(const bsm_plot *, double)) {
    const int powers = (int)lround(power_of(axis, axis->max / axis->min));
    for (int i = 0; i <= powers; i += (powers + room_for - 1) / room_for) draw(plot, axis->min * pow(axis->base, i));
}

void bsm_plot_begin(bsm_plot *plot, const char *description) {
    const int inner_width = plot->width - LEFT - RIGHT, inner_height = plot->height - TOP - BOTTOM;
    round_out(&plot->x);
    round_out(&plot->y);
    fprintf(plot->page, "<svg viewBox='0 0 %d %d' width='%d' role='img' aria-label='%s'>\n", plot->width, plot->height,
            plot->width, description);
    draw_ticks(plot, &plot->x, inner_width / X_TICK_SPACING, draw_x_tick);
    draw_ticks(plot, &plot->y, inner_height / Y_TICK_SPACING, draw_y_tick);
    fprintf(plot->page,
            "<rect class='grid' x='%d' y='%d' width='%d' height='%d'/>\n"
            "<text x='%d' y='%d' text-anchor='middle'>%s</text>\n"
            "<text transform='translate(12 %d) rotate(-90)' text-anchor='middle'>%s</text>\n",
            LEFT, TOP, inner_width, inner_height, LEFT + inner_width / 2, plot->height - 5, plot->x.label,
            TOP + inner_height / 2, plot->y.label);
}

void bsm_plot_end(const bsm_plot *plot) { fputs("</svg>\n", plot->page); }

// ---- Marks

void bsm_plot_line(const bsm_plot *plot, bsm_point from, bsm_point to, const char *style) {
    const bsm_point a = pixel_of(plot, from), b = pixel_of(plot, to);
    fprintf(plot->page, "<path class='%s' d='M%.1f %.1fL%.1f %.1f'/>\n", style, a.x, a.y, b.x, b.y);
}

void bsm_plot_dot(const bsm_plot *plot, bsm_point at, const char *style, const char *tooltip) {
    const bsm_point centre = pixel_of(plot, at);
    fprintf(plot->page, "<circle class='%s' cx='%.1f' cy='%.1f' r='3.5'>", style, centre.x, centre.y);
    bsm_write_html("<title>", tooltip, "</title></circle>\n", plot->page);
}

void bsm_plot_label(const bsm_plot *plot, bsm_point from, bsm_point to, const char *text) {
    const bsm_point a = pixel_of(plot, from), b = pixel_of(plot, to);
    fprintf(plot->page, "<text transform='translate(%.1f %.1f) rotate(%.1f)' x='-6' y='-6' text-anchor='end'>", b.x,
            b.y, atan2(b.y - a.y, b.x - a.x) * 180 / M_PI);
    bsm_write_html("", text, "</text>\n", plot->page);
}
