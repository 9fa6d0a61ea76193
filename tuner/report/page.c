// The page: a section for each kind of card, and in it a plot and a table for each layer.
#include "blocksmith.h"
#include "plot.h"
#include "report.h"

#include <inttypes.h>
#include <string.h>

// The policy holds even if some text should ever slip through unescaped.
static const char HEAD[] =
    "<!doctype html>\n<html lang='en'>\n<meta charset='utf-8'>\n"
    "<meta name='viewport' content='width=device-width, initial-scale=1'>\n"
    "<meta http-equiv='Content-Security-Policy' content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
    "<style>\n"
    ":root { color-scheme: light dark; --faint: #8884; --muted: #6b7280 }\n"
    "@media (prefers-color-scheme: dark) { :root { --muted: #9ca3af } }\n"
    "body { font: 14px/1.45 system-ui, sans-serif; max-width: 1500px; margin: 2em auto; padding: 0 1.5em }\n"
    "h1, h2, h3 { overflow-wrap: anywhere }\n"
    "h2 { margin-top: 2em; border-bottom: 1px solid var(--faint) }\n"
    "h3 { margin: 2em 0 .5em; font: bold 14px ui-monospace, monospace }\n"
    "dl { display: grid; grid-template-columns: max-content auto; gap: .2em 1em } dd { margin: 0 }\n"
    "dl, figcaption, small, .untimed { color: var(--muted) } dt { font-weight: bold }\n"
    "figure { margin: 0 } svg { max-width: 100% }\n"
    ".layer { display: flex; flex-wrap: wrap; gap: .5em 1.5em; align-items: flex-start }\n"
    ".layer div { flex: 1 1 700px; overflow-x: auto }\n"
    "table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }\n"
    "th, td { padding: .15em .6em; text-align: right; white-space: nowrap; border-bottom: 1px solid var(--faint) }\n"
    ".steps { overflow-x: auto; margin-bottom: 2em } .steps table { width: auto } .steps th:first-child { text-align: left }\n"
    ".steps td { min-width: 4em; background: linear-gradient(to right, #2f7ed866 var(--share), transparent 0) }\n"
    ".layer tr > :last-child { text-align: left; white-space: normal; width: 100%; min-width: 20em }\n"
    ".layer td:last-child { font: 12px ui-monospace, monospace } td[colspan] { text-align: left }\n"
    "text { font-size: 11px; fill: currentColor } circle { fill: currentColor; fill-opacity: .75 }\n"
    ".grid { stroke: var(--faint); fill: none } .roof { stroke: var(--muted); stroke-width: 1.5 }\n"
    ".lower { stroke-dasharray: 5 4 } .trend { stroke: #2f7ed8 }\n"
    ".c0 { color: #2f7ed8 } .c1 { color: #e07b00 } .c2 { color: #1a9e6e }\n"
    ".c3 { color: #c65fa5 } .c4 { color: #8a6fe0 } .c5 { color: #8c8c8c }\n"
    "</style>\n";

static const char GLOSSARY[] =
    "<dl>\n<dt>time<dd>The median of the winner's rounds.\n"
    "<dt>noise<dd>Their interquartile range, as a share of the time.\n"
    "<dt>margin<dd>How much longer the runner-up took. With ≈ the two are equal within their noise, and then an earlier "
    "winner stays even if it was behind.\n"
    "<dt>timed<dd>How many candidates were timed by the winner's method.\n"
    "<dt>timing<dd>The method: serving is behind a plain kernel, and back-to-back lets one call overlap the next. Times "
    "of the two cannot be compared.\n</dl>\n";

static bool same_card(const bsm_result *a, const bsm_result *b) {
    return strcmp(a->card, b->card) == 0 && strcmp(a->arch, b->arch) == 0;
}

static bool same_layer(const bsm_result *a, const bsm_result *b) { return strcmp(a->problem, b->problem) == 0; }

static const bsm_standing *end_of_group(const bsm_standing *first, const bsm_standing *end,
                                        bool (*belong_together)(const bsm_result *, const bsm_result *)) {
    const bsm_standing *next = first;
    while (next < end && belong_together(first->winner, next->winner)) next++;
    return next;
}

static void write_margin(const bsm_standing *standing, FILE *page) {
    fputs("<td>", page);
    if (standing->runner_up.rounds == 0) return;
    enum { WINNER, RUNNER_UP };
    const bsm_timing pair[] = {bsm_stored_timing(standing->winner), standing->runner_up};
    const bool tied = bsm_pick_winner(pair, 2, WINNER) != bsm_pick_winner(pair, 2, RUNNER_UP);
    fprintf(page, "%s%+.1f%%", tied ? "≈ " : "", 100 * (pair[RUNNER_UP].time_us / pair[WINNER].time_us - 1));
}

static const char *why_untimed(const bsm_standing *standing) {
    if (standing->state == BSM_UNUSABLE) return "unusable in this version";
    if (!standing->winner->card[0]) return "never timed: the cost model's choice";
    return "stale: timed with an older source";
}

static void write_row(const bsm_standing *standing, FILE *page) {
    const bsm_result *winner = standing->winner;
    fprintf(page, "<tr><td>%" PRId64, winner->m);
    if (standing->timed) {
        fprintf(page, "<td>%.2f<td>%.1f%%", winner->time_us, 100 * winner->spread_us / winner->time_us);
        write_margin(standing, page);
        fprintf(page, "<td>%.1f<td>%.0f<td>%d", standing->tflops, standing->gb_per_s, standing->candidates);
        fprintf(page, "<td>%s", bsm_method_names[winner->method]);
    } else {
        fprintf(page, "<td colspan='7' class='untimed'>%s", why_untimed(standing));
    }
    bsm_write_html("<td>", winner->config, "\n", page);
}

static void write_layer(const bsm_standing *first, const bsm_standing *end, FILE *page) {
    bsm_write_html("<h3>", first->winner->problem, "</h3>\n<div class='layer'>\n", page);
    bsm_draw_times(first, end, page);
    fputs("<div><table>\n<tr><th>M<th>time (µs)<th>noise<th>margin<th>TFLOP/s<th>GB/s<th>timed<th>timing<th>winner\n",
          page);
    for (const bsm_standing *standing = first; standing < end; standing++) write_row(standing, page);
    fputs("</table></div>\n</div>\n", page);
}

static bsm_status write_card(const bsm_standing *first, const bsm_standing *end, const bsm_reported_model *of,
                             FILE *page) {
    bsm_write_html("<h2>", bsm_stored_card(first->winner), " ", page);
    bsm_write_html("<small>", first->winner->arch, "</small></h2>\n", page);
    if (of->model->count > 0 && first->winner->card[0]) BSM_TRY(bsm_write_steps(of, first->winner, page));
    bsm_draw_roofline(first, end, page);
    for (const bsm_standing *next; first < end; first = next) {
        next = end_of_group(first, end, same_layer);
        write_layer(first, next, page);
    }
    return BSM_OK;
}

static void write_counts(const bsm_standings *standings, FILE *page) {
    int timed = 0, unmeasured = 0;
    for (int i = 0; i < standings->count; i++) {
        timed += standings->all[i].timed;
        unmeasured += !standings->all[i].winner->card[0];
    }
    fprintf(page, "<p>Winners: %d measured, %d unmeasured, %d out of date. Written by blocksmith %s.</p>\n", timed,
            unmeasured, standings->count - timed - unmeasured, bsm_version());
}

bsm_status bsm_write_page(const bsm_standings *standings, const char *cache_name, const bsm_reported_model *of,
                          FILE *page) {
    fputs(HEAD, page);
    bsm_write_html("<title>", cache_name, " · blocksmith</title>\n", page);
    bsm_write_html("<h1>Tuned kernels in ", cache_name, "</h1>\n", page);
    write_counts(standings, page);
    if (standings->count > 0) {
        fputs(GLOSSARY, page);
        const bsm_standing *end = standings->all + standings->count;
        for (const bsm_standing *first = standings->all, *next; first < end; first = next) {
            next = end_of_group(first, end, same_card);
            BSM_TRY(write_card(first, next, of, page));
        }
    }
    fputs("</html>\n", page);
    return BSM_OK;
}
