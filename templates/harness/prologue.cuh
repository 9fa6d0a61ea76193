// The part of conversions.cu for a quantizer with a norm, a gate or a top_k: bounds on its input from float64, and the
// check of its outputs against them.
#ifndef BSM_HARNESS_PROLOGUE_CUH
#define BSM_HARNESS_PROLOGUE_CUH

using PrologueArgs = bsm_prologue_reference_args;

DEVICE float with_residual(const PrologueArgs &args, i64 row, i64 column) {
    const float x = value_at(args.a, row, column);
    if (!args.residual.data) return x;
    return value_of(nearest(double(x) + value_at(args.residual, row, column), args.a.type), args.a.type);
}

DEVICE double root_mean_square(const PrologueArgs &args, i64 row) {
    double sum = 0;
    for (i64 column = 0; column < args.a.columns; column++) {
        const double x = with_residual(args, row, column);
        sum += x * x;
    }
    return sqrt(sum / args.a.columns + args.epsilon);
}

struct Bounded {
    double value, slack;
};

DEVICE Bounded normalized(const PrologueArgs &args, i64 row, i64 column, double divisor) {
    const float x = with_residual(args, row, column);
    if (args.new_residual.data) write_bits(args.new_residual, 0, row, column, nearest(x, args.a.type));
    const double value = x / divisor * (double(value_at(args.norm_weight, 0, column)) + args.is_gemma);
    return {value, 0x1p-20 * fabs(value)};
}

DEVICE Bounded gated_input(const PrologueArgs &args, i64 row, i64 column) {
    const i64 first = args.is_interleaved ? 2 * column : column;
    double gate = value_at(args.a, row, first),
           up = value_at(args.a, row, first + (args.is_interleaved ? 1 : args.a.columns / 2));
    const double limit = args.clamp.limit, alpha = limit ? args.clamp.alpha : 1;
    if (limit && gate > limit) gate = limit;
    if (limit) up = (up > limit ? limit : up < -limit ? -limit : up) + args.clamp.beta;
    const double activated = exact_activation(args.activation, alpha * gate) / alpha;
    return {activated * up, 0x1p-20 * fmax(fabs(gate), fabs(activated)) * fabs(up)};
}

DEVICE Bounded dispatched(const PrologueArgs &args, i64 row, i64 column) {
    const i64 token = args.choices[row] / args.choices_per_token, slot = args.choices[row] % args.choices_per_token;
    if (!args.expert_weights.data || slot == args.top_k) return {value_at(args.a, token, column), 0};
    const double value =
        double(args.routed_scale) * value_at(args.expert_weights, token, slot) * value_at(args.a, token, column);
    return {value, 0x1p-22 * fabs(value)};
}

KERNEL bound_input(const PrologueArgs &args) {
    const Args *bounds = args.bounds;
    const int type = args.a.type;
    i64 known_row = -1;
    double divisor = 0;
    for_each_element(1, bounds->a.rows, bounds->a.columns, [&](i64, i64 row, i64 column) {
        if (args.has_norm && row != known_row) divisor = root_mean_square(args, known_row = row);
        const Bounded x = args.has_norm  ? normalized(args, row, column, divisor)
                          : args.choices ? dispatched(args, row, column)
                                         : gated_input(args, row, column);
        const double slack = x.slack < infinity() ? x.slack : 0;
        const u32 low = nearest(x.value - slack, type), high = nearest(x.value + slack, type);
        write_bits(bounds[0].a, 0, row, column, slack ? low : nearest(x.value, type));
        write_bits(bounds[1].a, 0, row, column, slack ? high : nearest(x.value, type));
        if (x.value != x.value && bounds->d_scales.type == FP32) return;
        const u32 magnitudes[] = {__float_as_uint(fabsf(value_of(low, type))),
                                  __float_as_uint(fabsf(value_of(high, type)))};
        const u32 least = (low ^ high) >> 15 ? 0 : min(magnitudes[0], magnitudes[1]),
                  greatest = max(magnitudes[0], magnitudes[1]);
        if (least > peak_for(bounds[0], row, column)) atomicMax(&peak_for(bounds[0], row, column), least);
        if (greatest > peak_for(bounds[1], row, column)) atomicMax(&peak_for(bounds[1], row, column), greatest);
    });
}

// The least and the greatest of some codes, by their values. A NaN makes it hold nothing.
struct Interval {
    float low = infinity(), high = -infinity();

    DEVICE void add(float value) {
        if (!(value >= low) && low == low) low = value;
        if (value > high) high = value;
    }
    DEVICE bool holds(float value) const { return low <= value && value <= high; }
};

// The images hold what the lower bound gives. This puts in them each output that any input within the bounds could
// give instead, so that the comparison finds only the rest.
KERNEL admit_outputs(const PrologueArgs &args) {
    const Args &lower = args.bounds[0];
    const int type = lower.d.type, scale_type = lower.d_scales.type, together = type == E2M1 ? 2 : 1;
    for_each_element(1, lower.a.rows, lower.a.columns / together, [&](i64, i64 row, i64 number) {
        const i64 first = number * together, to = stored_row(lower.d.layout, row);
        Interval scales;
        u32 codes = 0;
        for (int i = 0; i < together; i++) {
            Interval allowed;
            for (int corner = 0; corner < 4; corner++) {
                const float x = value_at(args.bounds[corner % 2].a, row, first + i);
                const Quantized q = quantized(lower, x, __uint_as_float(peak_for(args.bounds[corner / 2], row, first)));
                allowed.add(q.scaled != q.scaled ? q.scaled : value_of(nearest(q.scaled, type), type));
                scales.add(value_of(q.scale, scale_type));
            }
            const u32 found = read_bits(args.found_d, 0, to, first + i);
            codes |= (allowed.holds(value_of(found, type)) ? found : read_bits(lower.d, 0, to, first + i)) << 4 * i;
        }
        write_bits(lower.d, 0, to, first, codes);
        if (!lower.d_scales.data || u32(first) % lower.block_k) return;
        const u32 found = read_bits(args.found_scales, 0, to, first / lower.block_k);
        if (scales.holds(value_of(found, scale_type))) write_bits(lower.d_scales, 0, to, first / lower.block_k, found);
    });
}

#endif
