// The only generated code of a Hopper kernel: its constants, its wgmmas, and the list of the parts that it uses.
#include "search/prelude.h"
#include "sm90/mainloop.h"

static void write_operands(const bsm_kernel *kernel, bsm_buffer *source) {
    const bsm_problem *problem = &kernel->problem;
    const bsm_sm90_layout *l = &kernel->sm90;
    bsm_buffer_add(source, "\n// The operands in shared memory. Pairs are for A and B.\n");
    bsm_write_names(source, "Type TYPE", bsm_type_name(l->type[0]), bsm_type_name(l->type[1]));
    bsm_write_ints(source, "STEP_BYTES", l->step_bytes);
    bsm_write_bools(source, "K_MAJOR", l->k_major);
    bsm_write_bools(source, "LOADED_BY_TMA", l->by_tma);
    bsm_write_grouping(problem, source);
    if (!bsm_sm90_has_plain_microscales(problem)) return;

    bsm_buffer_add(source, "\n// The operands as the caller holds them\n");
    bsm_write_names(source, "Type SOURCE_TYPE", bsm_type_name(bsm_format_of(problem->a)->element),
                    bsm_type_name(bsm_format_of(problem->b)->element));
    bsm_write_microscales(problem, source);
    if (!kernel->prepass.name) return;
    bsm_write_bools(source, "EXPANDS", l->expands);
    bsm_write_bool(source, "EXPAND_IN_ORDER", !l->mainloop->rows_from_registers);
}

static void write_config(const bsm_kernel *kernel, bsm_buffer *source) {
    const bsm_problem *problem = &kernel->problem;
    const bsm_sm90_layout *l = &kernel->sm90;
    bsm_write_int(source, "AMAX_SHARERS", l->amax_sharers);
    if (l->batch_rows) {
        bsm_write_int(source, "BATCH_ROWS", l->batch_rows);
    } else {
        bsm_write_int(source, "SUBTILE_COLUMNS", l->subtile_columns);
        bsm_write_int(source, "STORE_SLOTS", l->store_slots);
        bsm_write_bool(source, "STORE_PAIRS",
                       !l->swap && !problem->unaligned_d && problem->n % 2 == 0 && problem->cut != BSM_CUT_N);
    }

    bsm_buffer_add(source, "\n// The tile\n");
    bsm_write_ints(source, "TILE", l->tile);
    bsm_write_ints(source, "CLUSTER", l->cluster);
    bsm_write_bool(source, "MULTICASTS", kernel->multicasts);
    bsm_write_int(source, "SPLIT", l->split);
    bsm_write_bool(source, "SWAP", l->swap);
    bsm_write_int(source, "MMA_N", l->mma_n);

    bsm_buffer_add(source, "\n// Warps\n");
    bsm_write_int(source, "THREADS", kernel->threads);
    bsm_write_int(source, "BLOCKS_PER_SM", l->blocks_by_registers);
    bsm_write_int(source, "CONSUMERS", l->consumers);
    bsm_write_int(source, "CONSUMER_WARPGROUPS", l->warpgroups);
    bsm_write_bool(source, "STAGGERS", l->stagger > 0);
    bsm_write_bool(source, "HAS_HEAD_START", bsm_sm90_has_head_start(kernel));
    bsm_write_int(source, "LOADER_WARPS", l->loader_warps);
    bsm_write_int(source, "SCALE_WARPS", l->scale_warps);
    bsm_write_int(source, "TRANSFORM_WARPS", l->transform_warps);
    bsm_write_int(source, "PRODUCER_REGISTERS", l->producer_registers);
    bsm_write_int(source, "MATH_REGISTERS", l->math_registers);
}

static void write_shared_memory(const bsm_sm90_layout *l, bsm_buffer *source) {
    bsm_buffer_add(source, "\n// Shared memory\n");
    if (l->split > 1) bsm_write_int(source, "REDUCTION_AT", l->reduction_at);
    bsm_write_bool(source, "REDUCTION_IN_STAGES", l->reduction_in_stages);
    bsm_write_int(source, "MAILBOXES_AT", l->mailboxes_at);
    bsm_write_int(source, "MAILBOX_BYTES", bsm_sm90_mailbox_bytes(l));
    bsm_write_int(source, "VECTORS_AT", l->vectors_at);
    bsm_write_int(source, "VECTOR_BYTES", l->vector_bytes);
    bsm_write_ints(source, "TILE_SCALES_AT", l->tile_scales_at);
    bsm_write_int(source, "BIAS_AT", l->bias_at);
    bsm_write_int(source, "STAGES_AT", l->stages_at);
    bsm_write_int(source, "STAGE_BYTES", l->stage_bytes);
    bsm_write_int(source, "STAGE_PARTS", l->stage_parts);
    bsm_write_int(source, "METADATA_BYTES", l->metadata_bytes);
    bsm_write_int(source, "BARRIER_BYTES", SM90_BARRIER_BYTES);
    bsm_write_int(source, "TILE_QUEUE_BYTES", l->tile_queue_bytes);
}

static void write_mainloop(const bsm_kernel *kernel, bsm_buffer *source) {
    const bsm_sm90_layout *l = &kernel->sm90;
    bsm_buffer_add(source, "\n// The main loop\n");
    bsm_sm90_declare_mmas(source);
    // Rows that the math warps decode from microscales take the columns' type.
    const bsm_type row_type = l->type[bsm_sm90_leaves_rows_coded(kernel) ? !l->swap : l->swap];
    bsm_sm90_write_mma(l, row_type, l->type[!l->swap], source);
    if (l->mainloop->write_prelude) l->mainloop->write_prelude(kernel, source);
    bsm_buffer_add(source, "\n#include \"sm90/mainloops/%s.cuh\"\nusing Mainloop = %s;\n", l->mainloop->name,
                   l->mainloop->type_name);
}

static void choose_loader(bsm_buffer *source, const char *name, const char *type_name) {
    bsm_buffer_add(source, "#include \"sm90/loaders/%s.cuh\"\nusing Loader = %s;\n", name, type_name);
}

static void write_loader(const bsm_kernel *kernel, bsm_buffer *source) {
    if (kernel->sm90.is_unaligned) {
        choose_loader(source, "unaligned", "UnalignedLoader");
    } else if (kernel->problem.gather) {
        bsm_write_int(source, "GATHERED_SCALES_AT", kernel->sm90.step_scales_at[BSM_SIDE_A]);
        choose_loader(source, "gathering", "GatheringLoader");
    } else {
        choose_loader(source, "tma", "TmaLoader");
    }
}

static const char *groups_header(const bsm_kernel *kernel) {
    if (!bsm_is_grouped(&kernel->problem)) return "sm90/groups/dense.cuh";
    if (!kernel->sm90.group_table_bytes) return "sm90/groups/padded.cuh";
    return kernel->problem.cut == BSM_CUT_K ? "sm90/groups/ragged_k.cuh" : "sm90/groups/ragged.cuh";
}

void bsm_sm90_write_prelude(const bsm_kernel *kernel, bsm_buffer *source) {
    const bsm_sm90_layout *l = &kernel->sm90;
    bsm_write_include(source, "types.cuh");
    write_operands(kernel, source);
    bsm_write_epilogue(&kernel->problem, l->epilogue_scaling, source);
    write_config(kernel, source);
    write_shared_memory(l, source);
    write_mainloop(kernel, source);
    bsm_write_include(source, groups_header(kernel));
    write_loader(kernel, source);
    bsm_write_include(source, l->batch_rows ? "sm90/epilogues/by_rows.cuh" : "sm90/epilogues/by_subtiles.cuh");
    if (l->split > 1)
        bsm_write_include(source,
                          l->batch_rows ? "sm90/epilogues/split_rows.cuh" : "sm90/epilogues/split_subtiles.cuh");
    if (l->vector_bytes) bsm_write_include(source, "sm90/epilogues/vector_loader.cuh");
    if (kernel->prepass.name && !l->mainloop->has_own_prepass) bsm_write_include(source, "sm90/expand.cu");
}
