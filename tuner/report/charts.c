// The roofline of a card, and a layer's time against M.
#include "base/numbers.h"
#include "plot.h"
#include "report.h"

#include <math.h>
#include <string.h>

enum { COLOURS = 6 }; // the page's classes c0 to c5

static void draw_winner(const bsm_plot *plot, bsm_point at, const bsm_standing *standing, int colour) {
    bsm_line tooltip = bsm_problem_text(&standing->problem);
    bsm_line_add(&tooltip, ": %.2f µs, %.1f TFLOP/s, %.0f GB/s", standing->winner->time_us, standing->tflops,
                 standing->gb_per_s);
    bsm_plot_dot(plot, at, bsm_line_of("c%d", colour).text, tooltip.text);
}

// ---- Time against M

static bsm_point time_at_m(const bsm_standing *standing) {
    return (bsm_point){(double)standing->winner->m, standing->winner->time_us};
}

void bsm_draw_times(const bsm_standing *first, const bsm_standing *end, FILE *page) {
    bsm_plot plot = {page, 400, 250, {.label = "M", .base = 2}, {.label = "time (µs)", .base = 2}};
    for (const bsm_standing *s = first; s < end; s++) {
        if (!s->timed) continue;
        bsm_axis_include(&plot.x, time_at_m(s).x);
        bsm_axis_include(&plot.y, time_at_m(s).y);
    }
    if (plot.x.max == plot.x.min) return; // one dot says no more than its row

    bsm_plot_begin(&plot, "Time against M");
    for (const bsm_standing *s = first, *previous = NULL; s < end; s++) {
        if (!s->timed) continue;
        if (previous && previous->winner->method == s->winner->method)
            bsm_plot_line(&plot, time_at_m(previous), time_at_m(s), "trend");
        draw_winner(&plot, time_at_m(s), s, 0);
        previous = s;
    }
    bsm_plot_end(&plot);
}

// ---- The roofline

typedef struct {
    const char *card; // how its name starts
    double gb_per_s, tflops_16_bit, tflops_fp8;
} roofs;

// From NVIDIA's data sheets, without sparsity.
static const roofs data_sheets[] = {
    {"NVIDIA H100 80GB HBM3 (132 ", 3350, 989, 1979},
    {"NVIDIA H100 PCIe (114 ", 2000, 756, 1513},
    {"NVIDIA H200 (132 ", 4800, 989, 1979},
};

static const roofs *data_sheet_of(const char *card) {
    for (const roofs *sheet = data_sheets; sheet < data_sheets + BSM_COUNT(data_sheets); sheet++)
        if (strncmp(card, sheet->card, strlen(sheet->card)) == 0) return sheet;
    return NULL;
}

static bsm_point rate_at_intensity(const bsm_standing *standing) {
    return (bsm_point){1e3 * standing->tflops / standing->gb_per_s, standing->tflops};
}

static bsm_point ridge_of(double gb_per_s, double tflops) { return (bsm_point){1e3 * tflops / gb_per_s, tflops}; }

static void draw_compute_roof(const bsm_plot *plot, bsm_point ridge, const char *kind) {
    const bsm_point right = {plot->x.max, ridge.y};
    bsm_plot_line(plot, ridge, right, "roof");
    bsm_plot_label(plot, ridge, right, bsm_line_of("%s%.4g TFLOP/s", kind, ridge.y).text);
}

static void draw_memory_roof(const bsm_plot *plot, bsm_point ridge) {
    const double slope = ridge.y / ridge.x, x = fmax(plot->x.min, plot->y.min / slope);
    const bsm_point left = {x, slope * x}, middle = {sqrt(x * ridge.x), slope * sqrt(x * ridge.x)};
    bsm_plot_line(plot, left, ridge, "roof");
    bsm_plot_label(plot, left, middle, bsm_line_of("%.4g GB/s", 1e3 * slope).text);
}

// The dtypes in the order of their first dots. Past COLOURS of them, the last colour stands for all the rest.
typedef struct {
    bsm_line dtypes[COLOURS];
    int count;
} legend;

static int colour_of(legend *key, const bsm_problem *problem) {
    const bsm_line dtype = bsm_problem_dtype(problem);
    for (int i = 0; i < key->count; i++)
        if (strcmp(key->dtypes[i].text, dtype.text) == 0) return i;
    if (key->count == COLOURS)
        key->dtypes[COLOURS - 1] = (bsm_line){"others"};
    else
        key->dtypes[key->count++] = dtype;
    return key->count - 1;
}

static void write_caption(const legend *key, const roofs *sheet, FILE *page) {
    fputs("<figcaption>", page);
    for (int i = 0; i < key->count; i++) {
        fprintf(page, "<span class='c%d'>●</span>", i);
        bsm_write_html(" ", key->dtypes[i].text, " &nbsp; ", page);
    }
    if (sheet)
        fprintf(
            page,
            "<br>The dots are measured. The roofs are the data sheet's: the dashed one, %g TFLOP/s, is for 16-bit operands.",
            sheet->tflops_16_bit);
    else
        fputs("<br>The roofs are the best rates among these dots, not the card's peaks.", page);
    fputs(" Bytes count each operand and the output once.</figcaption>\n", page);
}

void bsm_draw_roofline(const bsm_standing *first, const bsm_standing *end, FILE *page) {
    bsm_plot plot = {page, 820, 420, {.label = "FLOP per byte", .base = 10}, {.label = "TFLOP/s", .base = 10}};
    double gb_per_s = 0, tflops = 0;
    for (const bsm_standing *s = first; s < end; s++) {
        if (s->tflops <= 0) continue;
        bsm_axis_include(&plot.x, rate_at_intensity(s).x);
        bsm_axis_include(&plot.y, s->tflops);
        gb_per_s = fmax(gb_per_s, s->gb_per_s);
        tflops = fmax(tflops, s->tflops);
    }
    if (tflops == 0) return;

    const roofs *sheet = data_sheet_of(first->winner->card);
    const bsm_point ridge = sheet ? ridge_of(sheet->gb_per_s, sheet->tflops_fp8) : ridge_of(gb_per_s, tflops);
    bsm_axis_include(&plot.x, ridge.x / 4); // room for the labels
    bsm_axis_include(&plot.x, ridge.x * 4);
    bsm_axis_include(&plot.y, ridge.y / 4);
    bsm_axis_include(&plot.y, ridge.y * 1.5);

    fputs("<figure>\n", page);
    bsm_plot_begin(&plot, "Roofline");
    draw_memory_roof(&plot, ridge);
    draw_compute_roof(&plot, ridge, sheet ? "FP8: " : "");
    if (sheet) // with no label, since FP8's dots lie where it would go
        bsm_plot_line(&plot, ridge_of(sheet->gb_per_s, sheet->tflops_16_bit),
                      (bsm_point){plot.x.max, sheet->tflops_16_bit}, "roof lower");
    legend key = {0};
    for (const bsm_standing *s = first; s < end; s++)
        if (s->tflops > 0) draw_winner(&plot, rate_at_intensity(s), s, colour_of(&key, &s->problem));
    bsm_plot_end(&plot);
    write_caption(&key, sheet, page);
    fputs("</figure>\n", page);
}
