#!/usr/bin/env bash
# From a config.json to its problems. against_transformers.py checks the whole weights; this checks the ranks' shares.
set -uo pipefail
# shellcheck source=tests/cli/cases.sh
source "$(dirname "$0")/cases.sh"

export BSM_EMULATOR_SKIP_REPLAYS=1
models=$(realpath "$(dirname "$0")/models")

# Usage: layers MODEL [FLAG]...
# Leaves one line for each GEMM in `layers`, for each quantizer in `inputs`, for each mlp and moe in `wholes`, and for
# each pack and unpack in `packs`: its name, count, op, dtype and shape at 16 tokens.
# The dtype of packed weights ends in a +.
layers() {
    local path=$1
    [[ -e $path ]] || path=$models/$1.json
    expect 0 shapes --model "$path" --tokens 16 --format csv "${@:2}"
    : >inputs
    : >wholes
    awk -F, 'NR > 1 {
        file = $4 == "quantize" ? "inputs" : $4 ~ /pack$/ ? "packs" : $4 ~ /^(mlp|moe)$/ ? "wholes" : "layers"
        print $1, $2, $4, $5 ($12 == "packed" ? "+" : ""), $6 "x" $7 "x" $8 >file
    }' out
}

dtypes() { cut -d' ' -f4 layers | xargs; }

# Usage: variant MODEL FIELDS
# Writes config.json, in which the later of two fields counts.
variant() { { sed '$d' "$models/$1.json" && echo ", $2 }"; } >config.json; }
quantized() { variant "$1" "\"quantization_config\": {$2}"; }

# Usage: group TARGET WEIGHTS INPUTS
group() { echo "{\"targets\": [\"$1\"], \"weights\": $2, \"input_activations\": $3}"; }
float() { echo "{\"type\": \"float\", \"num_bits\": $1, \"strategy\": \"$2\"${3:+, $3}}"; }

test_deepseek_on_eight_ranks() {
    layers deepseek-v3 --tp 8
    lacks err .
    diff - layers <<EOF || fail "other layers"
qkv_a_proj 61 scaled_mm fp8-block 16x2112x7168
q_b_proj 61 scaled_mm fp8-block 16x3072x1536
kv_b_proj 61 scaled_mm fp8-block 16x4096x512
o_proj 61 scaled_mm fp8-block 16x7168x2048
gate_up_proj 3 scaled_mm fp8-block 16x4608x7168
down_proj 3 scaled_mm fp8-block 16x7168x2304
router 58 mm bf16 16x256x7168
experts_gate_up_proj 58 grouped_offsets fp8-block 128x512x7168
experts_down_proj 58 grouped_offsets fp8-block 128x7168x256
shared_gate_up_proj 58 scaled_mm fp8-block 16x512x7168
shared_down_proj 58 scaled_mm fp8-block 16x7168x256
lm_head 1 mm bf16 16x16160x7168
EOF
    equal "$(wc -l <inputs)" 8
    has inputs '^o_proj_input 61 quantize fp8-1x128 16x0x2048'
    equal "$(column constant_b | xargs)" "1 1 1 1 1 1 1 1 1 1 1"
}

test_experts_follow_ep_and_the_op() {
    layers deepseek-v3 --tp 8 --ep 8
    has layers '^experts_gate_up_proj 58 grouped_offsets fp8-block 16x4096x7168'
    has layers '^shared_gate_up_proj .* 16x512x7168'
    equal "$(column groups | xargs)" "32 32 32"
    layers deepseek-v3 --tp 8 --ep 4 --op grouped_masked --capacity 64 --load skewed
    has layers '^experts_down_proj 58 grouped_masked fp8-block 1x7168x1024'
    has layers '^experts_fused_up 58 grouped_masked fp8-block 1x2048x7168'
    has layers '^experts_fused_down 58 grouped_masked fp8-block 1x7168x1024'
    equal "$(column load | xargs)" "skewed skewed skewed skewed"
    equal "$(column d_format | xargs)" fp8-1x128
    layers mixtral-8x7b --op grouped_contiguous
    has layers '^experts_down_proj 32 grouped_contiguous bf16 1024x4096x14336'
}

test_data_parallel_ranks_have_whole_dense_layers_and_share_the_experts() {
    layers deepseek-v3 --dp 8 --ep 8
    has layers '^o_proj 61 scaled_mm fp8-block 16x7168x16384'
    has layers '^experts_gate_up_proj 58 grouped_offsets fp8-block 128x4096x7168'
    equal "$(column groups | xargs)" "32 32 32"
    layers deepseek-v3 --tp 2 --dp 4 --ep 2
    has layers '^o_proj 61 scaled_mm fp8-block 16x7168x8192'
    has layers '^experts_down_proj 58 grouped_offsets fp8-block 256x7168x512'
    layers qwen3-30b-a3b --dp 4
    has err 'experts_down_proj.*or use --ep 2'
    refused 'must divide --tp 2 times --dp 2' shapes --model "$models/deepseek-v3.json" --tp 2 --dp 2 --ep 8
}

test_ranks_repeat_scarce_key_heads_and_never_cut_one() {
    layers llama-3-70b --tp 16
    has layers '^qkv_proj 80 mm bf16 16x768x8192'
    refused '8 ranks cannot share its num_attention_heads of 28' shapes --model "$models/qwen2.5-7b.json" --tp 8
    refused '7 ranks cannot share its num_key_value_heads of 4' shapes --model "$models/qwen2.5-7b.json" --tp 7
    refused '--ep 8 does not divide its 60 experts' shapes --model "$models/qwen1.5-moe.json" --tp 8 --ep 8
}

test_a_cut_block_is_flagged_and_each_remedy_works() {
    layers qwen3-30b-a3b --tp 4
    has err 'warning: experts_down_proj: .*192 of 768 along K cut a block of 128.*zeros.* 256 .*--ep 2'
    has layers '^experts_gate_up_proj .*x512x2048'
    has layers '^experts_down_proj .*x2048x256'
    layers qwen3-30b-a3b --tp 4 --ep 2
    lacks err .

    # The second rank's 96 start 96 into a block, so they touch two.
    layers qwen3-30b-a3b --tp 8
    has layers '^experts_down_proj .*x2048x256'

    layers qwen3-32b --dtype fp8-block --tp 16
    has err 'down_proj: .*1600 of 25600.*--tp 8$'
    has err 'gate_up_proj: .*1600 of 25600 along N.*for each row'
    has layers '^gate_up_proj 64 scaled_mm fp8-1x128 16x3200x5120'
    has layers '^down_proj 64 scaled_mm fp8-block 16x5120x1664'
    layers qwen3-32b --dtype fp8-block --tp 8
    lacks err .

    layers gpt-oss-120b --tp 8
    has layers '^qkv_proj 36 addmm bf16 16x640x2880'
    has layers '^experts_down_proj 36 grouped_offsets bf16:mxfp4 64x2880x384'
}

# After a comma comes the format that the checkpoint states, where the plug-ins serve another.
test_formats_come_from_the_quantization_config() {
    local fused single config tensors='"quant_method": "compressed-tensors", "config_groups": {"g":'
    while read -r fused single config; do
        quantized llama-3-70b "$config"
        layers config.json
        equal "$(dtypes)" "$(tr , ' ' <<<"$fused,$single,$fused,$single,bf16")"
    done <<EOF
fp8-row,fp8-tensor fp8-row:fp8-tensor,fp8-tensor "quant_method": "fp8"
fp8-tensor:fp8-row,fp8-tensor fp8-tensor "quant_method": "fp8", "activation_scheme": "static"
fp8-row fp8-row "quant_method": "fbgemm_fp8"
bf16:nvfp4+,nvfp4 bf16:nvfp4+,nvfp4 "quant_method": "modelopt", "quant_algo": "NVFP4"
bf16:nvfp4+,bf16:nvfp4 bf16:nvfp4+,bf16:nvfp4 "quant_method": "modelopt", "quant_algo": "W4A16_NVFP4"
fp8-row fp8-row $tensors $(group Linear "$(float 8 channel)" "$(float 8 token)")}
fp8-block fp8-block $tensors $(group Linear "$(float 8 block '"block_structure": [128, 128]')" "$(float 8 group '"group_size": 128')")}
bf16:nvfp4+,bf16:nvfp4 bf16:nvfp4+,bf16:nvfp4 $tensors $(group Linear "$(float 4 tensor_group '"group_size": 16')" null)}
bf16:mxfp4+,mxfp4 bf16:mxfp4+,mxfp4 $tensors $(group Linear "$(float 4 group '"group_size": 32')" "$(float 4 group '"group_size": 32')")}
bf16:fp8-row+ bf16:fp8-row+ $tensors $(group Linear "$(float 8 channel)" null)}
bf16:int4-row+ bf16:int4-row+ $tensors $(group Linear '{"type": "int", "num_bits": 4, "strategy": "channel"}' null)}
bf16:int4-g64+ bf16:int4-g64+ "quant_method": "gptq", "bits": 4, "group_size": 64
fp8-block fp8-block "quant_method": "w4afp8"
EOF
    variant llama-3-70b '"torch_dtype": "float16"'
    echo '{"quantization": {"quant_algo": "NVFP4", "exclude_modules": ["model.layers.7.self_attn*"]}}' >hf_quant_config.json
    layers .
    has layers '^o_proj 79 scaled_mm fp16:nvfp4'
    has layers '^o_proj 1 mm fp16'
    equal "$(column out | sort -u | xargs)" fp16
}

test_int4_checkpoints_list_their_zero_points_and_their_packing() {
    quantized llama-3-70b '"quant_method": "awq", "bits": 4, "group_size": 128, "zero_point": true'
    layers config.json --tp 8
    has layers '^o_proj 80 scaled_mm bf16:int4-g128\+ 16x8192x1024'
    equal "$(grep ^o_proj packs | xargs)" \
        "o_proj_pack 80 pack bf16:int4-g128 8192x0x1024 o_proj_unpack 80 unpack bf16:int4-g128 8192x0x1024"
    equal "$(column zero_points | grep -c 1)" 13
    quantized deepseek-v3 '"quant_method": "w4afp8"'
    layers config.json --tp 8
    has layers '^experts_down_proj 58 grouped_offsets fp8-tensor:int4-g128\+ 128x7168x256'
}

test_modules_are_named_by_whole_words_or_patterns() {
    quantized llama-3-70b '"quant_method": "fp8", "ignored_layers": ["mlp.gate", "layers.1", "re:.*\\.7\\d\\.mlp\\.(?:down)"]'
    layers config.json
    has layers '^gate_up_proj 79 scaled_mm'
    has layers '^down_proj 69 scaled_mm'
    has layers '^down_proj 11 mm'

    quantized llama-3-70b '"quant_method": "fp8", "modules_to_not_convert": ["model\\.layers\\.(0|1)\\.mlp", ".*79.mlp.down"]'
    layers config.json
    has layers '^gate_up_proj 2 mm'
    has layers '^down_proj 3 mm'

    quantized llama-3-70b '"quant_method": "fp8", "ignored_layers": ["model.layers.?.mlp", "layers.7[!0-7].self_attn"]'
    layers config.json
    has layers '^down_proj 10 mm'
    has layers '^o_proj 2 mm'

    quantized llama-3-70b "\"quant_method\": \"compressed-tensors\", \"config_groups\": {
        \"a\": $(group 're:.*mlp' "$(float 4 group '"group_size": 32')" null),
        \"b\": $(group Linear "$(float 8 tensor)" "$(float 8 tensor)")}"
    layers config.json
    equal "$(dtypes)" "fp8-tensor:fp8-row fp8-tensor fp8-tensor bf16:mxfp4+ bf16:mxfp4 bf16:mxfp4+ bf16:mxfp4 bf16"
}

test_a_listing_reads_back_as_the_same_problems() {
    local model=(--model "$models/qwen1.5-moe.json" --tp 2 --dtype fp8-row --fast-accum --constant-b --histogram 3/1)
    expect 0 shapes "${model[@]}" --tokens 3,8..40 --format csv
    equal "$(column tokens | head -n 5 | xargs)" "3 8 16 32 40"
    mv out model.csv
    expect 0 shapes --shapes model.csv --format csv
    # Layers share quantizers, and a whole layer reads back as its parts.
    cut -d, -f4- model.csv | grep -v ^moe | sort -u >planned
    equal "$(cut -d, -f4- out | sort | comm -13 - planned)" ""
    equal "$(grep -c ',combine,' out)" 5
}

test_a_model_is_tuned_and_covered() {
    variant mixtral-8x7b '"hidden_size": 64, "num_attention_heads": 8, "intermediate_size": 64, "vocab_size": 64'
    local model=(--model config.json --tp 2)
    expect 1 cache cover "${model[@]}" --m-range 1..16
    expect 0 tune "${model[@]}" --tokens 2,8 --config "sm90_swap tile=8x64 stages=2" --arch sm_90a
    expect 0 cache cover "${model[@]}" --m-range 1..16 --max-ratio 2 --format csv
    has out '^grouped_offsets .*,covered,unmeasured,2,2,2.00' # one token is two rows
    expect 1 cache cover "${model[@]}" --m-range 1..17 --max-ratio 2 --format csv
    equal "$(column worst_m | xargs)" "17 17 17 34 34 17 34 34 17 17"

    # Past 1024 tokens these experts gather their rows, and have a sort in place of the dispatch.
    expect 1 cache cover "${model[@]}" --m-range 1..1025 --format csv
    equal "$(grep -c ',missing,' out)" 2
    has out '^sort .*,missing,'
    expect 0 tune "${model[@]}" --tokens 2048 --config "sm90_swap tile=8x64 stages=2" --arch sm_90a --format csv
    has out ' gather=2,.*experts.gathered_gate_up'
    expect 0 cache cover "${model[@]}" --m-range 1025..4096 --format csv
    equal "$(grep -c '^quantize' out)" 0
}

test_a_packed_model_is_tuned_and_covered() {
    variant llama-3-70b '"hidden_size": 128, "num_attention_heads": 8, "intermediate_size": 128, "vocab_size": 64,
        "quantization_config": {"quant_method": "gptq", "bits": 4, "group_size": 32}'
    echo 'return { level(0)[1] }' >best.lua
    expect 0 tune --model config.json --tokens 8 --space best.lua --arch sm_90a
    expect 0 cache cover --model config.json --m-range 1..8 --format csv
    has out '^pack bf16:int4-g32 .*,covered,'
}

test_a_flag_that_reaches_no_layer_is_noted() {
    expect 0 shapes --model "$models/llama-3-70b.json" --fast-accum
    has err 'fast-accum applies to none'
    expect 0 shapes --model "$models/llama-3-70b.json" --fast-accum --dtype fp8-row
    lacks err 'applies to none'
    refused 'needs a capacity' shapes --model "$models/deepseek-v3.json" --op grouped_masked
}

test_a_config_is_read_as_python_writes_it() {
    variant llama-3-70b '"time_step_limit": [0.0, Infinity, -Infinity, NaN], "_name_or_path": "größer"'
    layers config.json
    has layers '^o_proj 80 mm bf16 16x8192x8192'
    for encoding in utf-16 utf-16le utf-16be latin1; do
        iconv -f utf-8 -t "$encoding" config.json >other.json
        refused 'other.json is not UTF-8' shapes --model other.json
    done
}

test_a_downloaded_model_goes_by_its_name() {
    local repository=home/hub/models--Qwen--Qwen3-32B
    unset HF_HUB_CACHE
    export HF_HOME=$PWD/home
    refused "nor a model in the Hugging Face cache; 'hf download Qwen/Qwen3-32B" shapes --model Qwen/Qwen3-32B
    mkdir -p "$repository"/{refs,snapshots/0a1b}
    printf 0a1b >"$repository/refs/main"
    cp "$models/qwen3-32b.json" "$repository/snapshots/0a1b/config.json"
    expect 0 shapes --model Qwen/Qwen3-32B --tokens 16 --format csv
    has out '^o_proj,64,16,mm,bf16,16,5120,8192'
}

test_a_llama_like_block_gets_its_norms_and_its_mlp() {
    layers qwen3-32b --dtype fp8-block
    equal "$(grep -v _input inputs | cut -d' ' -f1,2 | xargs)" "qkv_proj_norm 1 qkv_proj_norm 63"
    equal "$(cat wholes)" "mlp 64 mlp fp8-block 16x25600x5120"
    equal "$(column d_scales | xargs -n1 | sort -u) $(column a_scales | xargs -n1 | sort -u)" "column column"
    layers qwen3-32b --dtype fp8-row # whose gate cannot go into an epilogue that also quantizes
    equal "$(grep -v _input inputs | cut -d' ' -f1,2 | xargs)" \
        "qkv_proj_norm 1 gate_up_proj_norm 64 down_proj_gate 64 qkv_proj_norm 63"
    lacks wholes .
    layers qwen3-32b --dtype fp8-block --a-scales row
    lacks out column
    layers qwen3-32b
    lacks wholes .
}

test_experts_are_listed_as_one_layer_too() {
    layers deepseek-v3 --tp 2 --dp 4 --ep 8
    equal "$(cat wholes)" "experts 58 moe fp8-block 64x2048x7168"
    equal "$(column top_k | xargs) $(column experts | xargs)" "8 256"
    layers gpt-oss-120b
    equal "$(cat wholes)" "experts 36 moe bf16:mxfp4+ 16x2880x2880"
    equal "$(column gate | xargs) $(column clamp | xargs)" "interleaved 1"
    has packs '^experts_down_proj_pack'
    layers deepseek-v3 --op grouped_contiguous
    lacks wholes .
}

test_what_is_wrong_is_named() {
    local llama=(shapes --model "$models/llama-3-70b.json") own=(shapes --model config.json)
    refused 'cannot read config.json' "${own[@]}"
    printf '{\n"hidden_size": 8,,' >config.json
    refused 'config.json is not JSON: line 2' "${own[@]}"
    variant llama-3-70b '"model_type": "mamba"'
    refused "architecture 'mamba'.*--shapes" "${own[@]}"
    variant llama-3-70b '"hidden_size": null'
    refused 'hidden_size is missing' "${own[@]}"
    variant llama-3-70b '"num_attention_heads": 0'
    refused 'num_attention_heads must be a whole number' "${own[@]}"
    variant llama-3-70b '"num_hidden_layers": 1e6'
    refused 'num_hidden_layers may be at most' "${own[@]}"
    quantized llama-3-70b '"quant_method": "gptq", "bits": 8, "group_size": 128'
    refused "need 4 bits.*--dtype" "${own[@]}"
    quantized llama-3-70b '"quant_method": "gptq", "bits": 4, "group_size": 128, "desc_act": true'
    refused "activation order" "${own[@]}"
    quantized llama-3-70b '"quant_method": "bitsandbytes"'
    refused "quant_method 'bitsandbytes'.*--dtype" "${own[@]}"
    expect 0 "${own[@]}" --dtype bf16
    quantized llama-3-70b '"quant_method": "fp8", "weight_block_size": [64, 64]'
    refused 'weight_block_size' "${own[@]}"
    quantized llama-3-70b '"quant_method": "fp8", "ignore": ["re:(a"]'
    refused 'cannot be followed' "${own[@]}"
    refused 'count ranks' "${llama[@]}" --tp 0
    refused '--ep 3 must divide --tp 8' "${llama[@]}" --tp 8 --ep 3
    refused 'no experts' "${llama[@]}" --tp 8 --ep 2
    refused "--tokens.*'8..4'" "${llama[@]}" --tokens 8..4
    refused 'only to --model' shapes --dtype bf16 --shape 8x8x8 --tp 2
}

test_tuning_ends_with_the_time_of_a_step() {
    export BSM_EMULATOR_EARLY_READS=1 # which constant_b allows
    variant llama-3-70b '"hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 1,
        "num_key_value_heads": 1, "num_hidden_layers": 300, "vocab_size": 64'
    echo 'return { level(0)[1] }' >best.lua
    expect 0 tune --model config.json --dtype fp8-row --tokens 8 --space best.lua --cache c.db --format csv
    # The norms and the gate stand in for the plain quantizers of their layers, so only o_proj has one.
    local sum
    sum=$(awk -F, 'NR > 1 { calls = 300 }
        /8x64x128/ || /norm=rms/ { calls = 1 }
        /residual=1/ { calls = 599 }
        /^quantize.*x256/ && !/gate=/ { calls = 0 }
        { sum += calls * $2 } END { print sum / 1000 }' out)
    has err '^ *tokens +step_ms +gain +memory_% +longest'
    tail -1 err | awk -v sum="$sum" '{ exit !($1 == 8 && ($2 - sum) ^ 2 < (sum / 500) ^ 2 && $3 == 1) }' ||
        fail "the step is not $sum ms with no gain: $(tail -1 err)"
    expect 0 tune --model config.json --dtype fp8-row --tokens 8 --space best.lua --cache c.db --shard 0/2
    lacks err step_ms
}

test_tuned_problems_go_by_their_layers_names() {
    variant mixtral-8x7b '"hidden_size": 64, "num_attention_heads": 8, "intermediate_size": 64, "vocab_size": 128'
    local tune=(tune --model config.json --tokens 2 --config "sm90_swap tile=8x64 stages=2" --arch sm_90a)
    expect 0 "${tune[@]}"
    has out '^experts_down_proj +4 +bf16$'
    lacks out '.{80}'
    expect 0 "${tune[@]}" --format csv
    equal "$(column layer | xargs)" "qkv_proj o_proj router experts_gate_up_proj experts_down_proj \
experts.dispatch experts.gate_up experts.down experts.combine lm_head"
}

test_a_head_is_planned_for_the_sampled_rows() {
    expect 0 shapes --model "$models/llama-3-70b.json" --tokens 512,1024,16384 --format csv
    equal "$(grep ^lm_head, out | cut -d, -f6 | xargs)" "512 1024 1024"
    equal "$(grep ^o_proj, out | cut -d, -f6 | xargs)" "512 1024 16384"
}

# With no GPU to time on, one batch size is compiled. What the server does is for tests/engines to check.
test_the_tutorials_commands() {
    variant qwen3-32b '"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}'
    mkdir bin
    cat >bin/blocksmith <<EOF
#!/bin/sh
case \$1 in tune) set -- "\$@" --arch h100 ;; esac
case \$* in *--tokens*) ;; *--model*) set -- "\$@" --tokens 8 ;; esac
exec "$cli" "\$@"
EOF
    cat >bin/vllm <<'EOF'
#!/bin/sh
test "$BLOCKSMITH_PLUGIN" = 1 && blocksmith cache ls --format csv >served
EOF
    chmod +x bin/*
    awk '/^```/ { is_code = /sh/; next } is_code' "$examples/../tutorial.md" >tutorial.sh
    PATH=$PWD/bin:$PATH MODEL=$PWD bash -e tutorial.sh >out 2>err || fail "a command failed"
    has served 'fp8-block.*51200'
    has report.html 51200
}

test_the_manuals_architecture_script() {
    sed -n '/^-- mine.lua/,/^end)/p' "$models/../../../docs/architectures.md" >mine.lua
    variant llama-3-70b '"model_type": "unheard_of", "architectures": []'
    refused "'unheard_of' is not built in.*--architecture" shapes --model config.json
    layers config.json --architecture mine.lua --tp 2
    diff - layers <<EOF || fail "other layers"
qkv_proj 80 mm bf16 16x5120x8192
o_proj 80 mm bf16 16x8192x4096
up_proj 80 mm bf16 16x14336x8192
down_proj 80 mm bf16 16x8192x14336
lm_head 1 mm bf16 16x64128x8192
EOF
}

test_a_faulty_architecture_script_is_named() {
    local script message
    while IFS='|' read -r script message; do
        echo "return $script" >mine.lua
        refused "$message" shapes --model "$models/llama-3-70b.json" --architecture mine.lua
    done <<'EOF'
{}|no weights
replicated("w", "w", { part "width" })|width is missing
replicated("w", "w", {})|list of 1 to
replicated("w", "w", { whole(8) }, { bais = true })|mine.lua:1: a weight has no option 'bais'
replicated("w", "w", { whole(8) }, { experts = 4 })|top_k
replicated("w", "w", { { units = 1 << 30, size = 1 << 30 } })|from 1 to 2.30
EOF
    refused 'absent.lua' shapes --model "$models/llama-3-70b.json" --architecture absent.lua
}

test_a_helpers_error_has_the_line_of_its_call() {
    local call message
    while IFS='|' read -r call message; do
        printf 'return blocks(function()\n    local inner = part "intermediate_size"\n    return %s\nend)\n' "$call" >mine.lua
        refused "mine.lua:3: $message" shapes --model "$models/mixtral-8x7b.json" --architecture mine.lua
    done <<'EOF'
attention { biass = true }|attention has no option 'biass'; it has bias,
attention { true }|attention has no option '1'
attention "bias"|attention takes a table of options
latent_attention { bias = true }|latent_attention has no option 'bias'; it has none
mlp("mlp", inner, { is_fused = true })|mlp has no option 'is_fused'
experts("e", 8, inner, { weighs_input = true })|experts has no option 'weighs_input'
router("gate", 8, { fp23 = true })|a weight has no option 'fp23'
blocks(attention, { cuont = 1 })|blocks has no option 'cuont'
part "width"|width is missing
llama_block(0, {})|unknown variable 'llama_block'
head_size()|unknown variable 'head_size'
EOF
}

test_a_scripts_options_are_named_as_those_of_problems() {
    cat >mine.lua <<'EOF'
local inner = part "intermediate_size"
return {
    attention(),
    mlp("mlp", inner, { fused = true }),
    experts("experts.0", 8, inner, { weigh_input = true, after = "clamped_interleaved_swiglu" }),
    column_parallel("own", "own", { inner }, { experts = 8, top_k = 3 }),
    column_parallel("last", "last", { whole(64) }, { head = true }),
}
EOF
    expect 0 shapes --model "$models/mixtral-8x7b.json" --architecture mine.lua --dtype fp8-block --tokens 2048 --format csv
    has out '^qkv_proj,'
    has out '^mlp,'
    equal "$(column weigh_input | xargs) $(column gate | xargs) $(column clamp | xargs)" "1 halves interleaved 1"
    has out '^own,.*6144'
    has out '^last,.*1024'
}

test_a_models_experts_take_an_even_load() {
    expect 0 shapes --model "$models/mixtral-8x7b.json" --tokens 512 --format csv
    equal "$(column load | xargs)" random
    expect 0 shapes --model "$models/mixtral-8x7b.json" --tokens 512 --load even --format csv
    equal "$(column load | xargs)/$(column histogram | xargs)" /1
}

test_a_listing_with_one_expert_on_each_rank_reads_back() {
    expect 0 shapes --model "$models/mixtral-8x7b.json" --tp 8 --ep 8 --tokens 512 --format csv
    has out '^experts,.*,moe,'
    mv out listed.csv
    expect 0 shapes --shapes listed.csv
}

test_a_text_config_is_planned_as_the_model_itself() {
    layers llama-3-70b --tp 8
    mv layers alone
    echo "{\"model_type\": \"mistral3\", \"text_config\": $(cat "$models/llama-3-70b.json")}" >config.json
    layers config.json --tp 8
    diff alone layers || fail "other layers"
}

test_each_module_of_a_mixed_checkpoint_has_its_format() {
    quantized llama-3-70b '"quant_method": "modelopt", "quant_algo": "MIXED_PRECISION", "quantized_layers": {
        "model.layers.1.self_attn.o_proj": {"quant_algo": "FP8"}, "model.layers.1.mlp": {"quant_algo": "W4A16_NVFP4"},
        "lm_head": {"quant_algo": "NVFP4"}}'
    layers config.json
    equal "$(grep -v ' bf16 ' layers | cut -d' ' -f1,2,4 | xargs)" "o_proj 1 fp8-tensor \
gate_up_proj 1 bf16:nvfp4+ gate_up_proj 1 bf16:nvfp4 down_proj 1 bf16:nvfp4+ down_proj 1 bf16:nvfp4 \
lm_head 1 bf16:nvfp4+ lm_head 1 nvfp4"
    has layers '^o_proj 79 mm bf16'
}

test_choosing_the_inputs_of_4_bit_weights_keeps_the_exemptions() {
    quantized llama-3-70b '"quant_method": "modelopt", "quant_algo": "NVFP4", "ignore": ["*self_attn*"]'
    layers config.json --dtype nvfp4
    equal "$(dtypes)" "bf16 bf16 nvfp4 nvfp4 bf16"
    layers config.json --dtype bf16:nvfp4
    equal "$(dtypes)" "bf16 bf16 bf16:nvfp4+ bf16:nvfp4 bf16:nvfp4+ bf16:nvfp4 bf16"
    layers config.json --dtype bf16:nvfp4 --b-layout packed
    equal "$(dtypes)" "bf16 bf16 bf16:nvfp4+ bf16:nvfp4+ bf16"
    layers config.json --dtype mxfp4
    equal "$(dtypes)" "mxfp4 mxfp4 mxfp4 mxfp4 bf16"
}

test_a_head_is_quantized_where_a_group_names_it() {
    local groups
    groups="\"quant_method\": \"compressed-tensors\", \"config_groups\": {\"a\":
        $(group 're:.*lm_head' "$(float 8 channel)" "$(float 8 token)")}"
    quantized llama-3-70b "$groups"
    layers config.json
    equal "$(dtypes)" "bf16 bf16 bf16 bf16 fp8-row"
    quantized llama-3-70b "$groups, \"ignore\": [\"lm_head\"]"
    layers config.json
    equal "$(dtypes)" "bf16 bf16 bf16 bf16 bf16"
}

test_fp4_experts_beside_fp8_layers() {
    variant deepseek-v3 '"expert_dtype": "fp4"'
    layers config.json --tp 8
    equal "$(grep mxfp4 layers | cut -d' ' -f1 | xargs)" "experts_gate_up_proj experts_down_proj"
    has layers '^shared_down_proj 58 scaled_mm fp8-block'
}

run_cases
