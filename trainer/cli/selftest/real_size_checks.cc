// Products, attention and experts in bfloat16, at sizes that take a real run's paths, against the
// float64 interpreter.
#include <cmath>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/substitute.h"
#include "autograd/base/status.h"
#include "autograd/testing/op_graphs.h"
#include "runtime/cuda/choice/attention_choice.h"
#include "runtime/cuda/choice/experts_choice.h"
#include "runtime/testing/thread_ranks.h"
#include "trainer/cli/selftest/parts.h"
#include "trainer/planner/calibrate/trial.h"

namespace weft::trainer::selftest {
namespace {

constexpr int64_t kTokens = 1024;

using KernelTest = bool (*)(const runtime::cuda::KernelChoice&);

// The last node of `text` must take the GPU kernel that the case is meant for.
Case CaseOf(const Testbed& testbed, std::string name, std::string text, KernelTest is_meant) {
  return {std::move(name), [=, text = std::move(text)]() -> absl::StatusOr<Finding> {
            const auto graph = autograd::OpCase{"", text}.Build();
            if (!is_meant(
                    runtime::cuda::ChooseKernel(graph->nodes().back(), runtime::cuda::GpuTraits())))
              return absl::InternalError("this case no longer reaches the kernel that it tests");
            WEFT_RETURN_IF_ERROR(runtime::CheckAgainstInterpreter(
                *graph, RandomInputs(*graph, 1), *testbed.BackendFor(1),
                autograd::kBFloat16CaseTolerance));
            return Finding();
          }};
}

// The three products of a head whose vocabulary is odd.
std::vector<Case> PaddedProducts(const Testbed& testbed) {
  const auto product = [&](std::string name, std::string_view node) {
    return CaseOf(
        testbed, std::move(name),
        absl::StrCat(R"(
        %x = input : bf16[384,384]
        %weight = input : bf16[1001,384]
        %d_logits = input : bf16[384,1001]
        %sum = input : f32[1001,384]
        %y = )",
                     node),
        [](const runtime::cuda::KernelChoice& kernel) { return kernel.copied_bytes > 0; });
  };
  return {product("logits", "matmul %x, %weight (transpose_b=true)"),
          product("gradient of the input", "matmul %d_logits, %weight"),
          product("gradient of the weight",
                  "matmul_add %d_logits, %x, %sum (transpose_a=true, wide=true)")};
}

// The same head and its loss, with the logits and their gradient stored at a padded pitch.
Case PaddedLogits(const Testbed& testbed) {
  return CaseOf(testbed, "", R"(
      %x = input : bf16[384,384]
      %weight = input : bf16[1001,384]
      %up = input : f32[384]
      %down = input : f32[384]
      %targets = iota (size=384)
      %factor = constant (values=[0.03125], dtype=bf16)
      %small = mul %x, %factor
      %logits = matmul %small, %weight (transpose_b=true, row_multiple=64)
      %d, %lse, %picked = softmax_stats_and_grad %logits, %targets, %up, %down (row_multiple=64)
      %dx = matmul %d, %weight
      %dw = matmul %d, %x (transpose_a=true, wide=true))",
                [](const runtime::cuda::KernelChoice& kernel) {
                  return kernel.copied_bytes == 0 && kernel.why_slow.empty();
                });
}

// Sums over many blocks, and a row of logits that fills shared memory and one that is too long.
std::vector<Case> MergedKernels(const Testbed& testbed) {
  const auto merged = [&](std::string name, std::string text) {
    return CaseOf(testbed, std::move(name), std::move(text),
                  [](const runtime::cuda::KernelChoice&) { return true; });
  };
  const auto loss = [&](int classes) {
    return merged(absl::StrCat("loss of ", classes, " classes"), absl::Substitute(R"(
        %logits = input : bf16[5,$0]
        %up = input : f32[5]
        %targets = iota (size=5)
        %d, %lse, %picked = softmax_stats_and_grad %logits, %targets, %up, %up)",
                                                                                  classes));
  };
  const auto on_qkv = [&](std::string name, std::string_view masks) {
    return merged(std::move(name), absl::Substitute(R"(
        %qkv = input : bf16[2,200,3,2,64]
        %dy = input : bf16[2,200,2,1,64]
        %at = iota (size=200)
        %out, %lse = qkv_attention %qkv, %at (scale=0.125$0)
        %d = qkv_attention_grad %qkv, %out, %lse, %dy, %at (scale=0.125$0)
        output out = %out)",
                                                    masks));
  };
  return {on_qkv("causal attention on one tensor", ""),
          on_qkv("a window on one tensor", ", window=70"), loss(50257), loss(128256),
          merged("norms and sums", R"(
      %x = input : f32[150,768]
      %dy = input : bf16[150,768]
      %more = input : bf16[150,768]
      %mean = input : f32[150]
      %positive = input : f32[150]
      %w = input : f32[768]
      %key = input : i32[3]
      %a, %b, %c, %d = layer_norm_grads %dy, %x, %mean, %positive, %w, %more
      %e, %f = rms_norm_grads %dy, %x, %positive, %w
      %g, %h = gelu_grad_and_sum %dy, %more (approximate=true, row_axes=1)
      %i, %j = dropout_and_sum %dy, %key (dropout=0.1, stream=0, row_axes=1)
      %k = residual_dropout %dy, %key, %x (dropout=0.1, stream=1)
      %l = total_squares %x, %w)")};
}

// TF32 keeps three more bits than bfloat16, so the same tolerance leaves room.
Case Tf32Product(const Testbed& testbed) {
  return CaseOf(testbed, "", R"(
      %x = input : f32[192,128]
      %weight = input : f32[128,264]
      %bias = input : f32[264]
      %y = matmul_add %x, %weight, %bias (tf32=true))",
                [](const runtime::cuda::KernelChoice& kernel) { return kernel.why_slow.empty(); });
}

// A layer's last product, which adds a narrow bias and the wide residual stream.
Case ResidualProduct(const Testbed& testbed) {
  constexpr std::string_view kInputs = R"(
      %x = input : bf16[384,512]
      %weight = input : bf16[256,512]
      %bias = input : bf16[256]
      %stream = input : f32[384,256])";
  return CaseOf(testbed, "bias and residual",
                absl::Substitute(R"($0
      %y = product_fusion %x, %weight, %bias, %stream { $0
        %narrow = matmul_add %x, %weight, %bias (transpose_b=true)
        %wide = cast %narrow (dtype=f32)
        %sum = add %stream, %wide
        output sum = %sum
      })",
                                 kInputs),
                [](const runtime::cuda::KernelChoice& kernel) { return kernel.copied_bytes == 0; });
}

// Each expert has some 170 of the choices, which is more than a tile. The first cache holds them
// all, and the second leaves most to later rounds.
std::vector<Case> ExpertCases(const Testbed& testbed) {
  const KernelTest on_tensor_cores = [](const runtime::cuda::KernelChoice& kernel) {
    return kernel.name == runtime::cuda::kGroupedTilesKernel && kernel.why_slow.empty();
  };
  const auto layer = [&](std::string name, int cache_rows) {
    return CaseOf(testbed, std::move(name),
                  absl::StrReplaceAll(R"(
        %x = input : bf16[256,264]
        %dy = input : bf16[256,264]
        %choices = input : i32[256,4]
        %weights = input : f32[256,4]
        %gate = input : bf16[4,136,264]
        %up = input : bf16[4,136,264]
        %down = input : bf16[4,264,136]
        %total = input : f32[4,136,264]
        %y, %g, %u = experts LAYER (CACHE)
        %dx, %dweights, %dg, %du, %h = experts_input_grad LAYER, %dy, %g, %u (CACHE)
        %dgate = experts_weight_grad LAYER, %dy, %dg (CACHE, of=gate, wide=true)
        %dup = experts_weight_grad_add LAYER, %dy, %du, %total (CACHE, of=up, wide=true)
        %ddown = experts_weight_grad LAYER, %dy, %h (CACHE, of=down))",
                                      {{"LAYER", "%x, %choices, %weights, %gate, %up, %down"},
                                       {"CACHE", absl::StrCat("cache=[1,", cache_rows, "]")}}),
                  on_tensor_cores);
  };
  return {CaseOf(testbed, "grouped products", R"(
      %x = input : bf16[256,1,264]
      %choices = input : i32[256,4]
      %matrices = input : bf16[4,264,136]
      %dy = input : bf16[256,4,136]
      %y = grouped_matmul %x, %matrices, %choices
      %dx = grouped_matmul %dy, %matrices, %choices (transpose_b=true)
      %dmatrices = grouped_matmul_weight_grad %x, %dy, %choices (experts=4, wide=true))",
                 on_tensor_cores),
          layer("a layer", 1024), layer("a layer that overflows its caches", 300)};
}

struct AttentionForm {
  std::string_view masks;       // They follow the positions: %first, %bits, %last, %keys or %bias.
  std::string_view attributes;  // Besides the scale, each after a comma.
  int64_t head_dim = 64;
  int64_t tokens = kTokens;
};

// Forward and backward.
std::string AttentionText(const AttentionForm& form) {
  std::vector<int64_t> keys(form.tokens);  // Each half of the sequence in the other's place.
  for (int64_t i = 0; i < form.tokens; ++i) keys[i] = (i + form.tokens / 2) % form.tokens;
  const std::string rest = absl::StrCat("%at", form.masks, " (scale=", 4 / std::sqrt(form.head_dim),
                                        form.attributes, ")\n");
  const std::string backward = " %q, %k, %v, %out, %lse, %dy, " + rest;
  return absl::StrCat(
      absl::Substitute(R"(
      %q = input : bf16[1,$0,1,2,$1]
      %k = input : bf16[1,$0,1,$1]
      %v = input : bf16[1,$0,1,$1]
      %dy = input : bf16[1,$0,1,2,$1]
      %bias = input : f32[1,1,2,1,$0]
      %key = input : i32[3]
      %at = iota (size=$0)
      %first = constant (values=[$2], shape=[1,$0], dtype=i32)
      %last = constant (values=[$3], shape=[1,$0], dtype=i32)
      %keys = constant (values=[$4], shape=[$0], dtype=i32)
      %bits = random_bits %key (shape=[1,$0,1,2], stream=0)
      %out, %lse = attention %q, %k, %v, )",
                       form.tokens, form.head_dim,
                       absl::StrJoin(UnevenRowStarts(1, form.tokens), ","), form.tokens * 3 / 4,
                       absl::StrJoin(keys, ",")),
      rest, form.masks.ends_with("%bias") ? "%d_bias = attention_bias_grad" + backward : "",
      "%dq, %dk, %dv = attention_grad", backward, "output out = %out");
}

// Between them they reach each width of the tensor tiles, and each way through a score.
std::vector<Case> AttentionCases(const Testbed& testbed) {
  const KernelTest cudnn = [](const runtime::cuda::KernelChoice& kernel) {
    return kernel.name == runtime::cuda::kCudnnKernel;
  };
  const auto tiled = [&](std::string name, const AttentionForm& form) {
    return CaseOf(testbed, std::move(name), AttentionText(form),
                  [](const runtime::cuda::KernelChoice& kernel) {
                    return kernel.name == runtime::cuda::kTensorTilesKernel;
                  });
  };
  return {CaseOf(testbed, "causal", AttentionText({}), cudnn),
          tiled("packed", {", %first"}),
          tiled("packed with dropout", {", %first, %bits", ", dropout=0.1"}),
          tiled("a window on keys out of order",
                {", %keys", R"(, window=200, with="key_positions")", 128, 500}),
          tiled("padded, with a bias",
                {", %last, %bias", R"(, causal=false, with="last_keys,bias")", 100, 333}),
          tiled("a soft cap", {"", ", soft_cap=5", 256, 300})};
}

}  // namespace

std::vector<Check> RealSizeChecks(const Testbed& testbed) {
  std::vector<Check> checks = {{"padded products", PaddedProducts(testbed)},
                               {"a product's epilogue", {ResidualProduct(testbed)}},
                               {"attention over many tiles", AttentionCases(testbed)}};
  // A CPU has none of these kernels.
  if (testbed.on_gpu()) {
    checks.insert(checks.end(), {{"a head without copies", {PaddedLogits(testbed)}},
                                 {"merged kernels", MergedKernels(testbed)},
                                 {"experts on tensor cores", ExpertCases(testbed)},
                                 {"a product in TF32", {Tf32Product(testbed)}}});
  }
  if (testbed.quick) {
    for (Check& check : checks) check = {.name = check.name, .why_skipped = "--quick"};
  }
  return checks;
}

}  // namespace weft::trainer::selftest
