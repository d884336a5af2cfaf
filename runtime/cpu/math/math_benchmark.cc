// The routines at the shapes of the benchmark workloads, on one thread and on two.
#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <deque>
#include <numeric>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "autograd/base/random.h"
#include "benchmark/benchmark.h"
#include "runtime/cpu/math/attention.h"
#include "runtime/cpu/math/dropout.h"
#include "runtime/cpu/math/embedding.h"
#include "runtime/cpu/math/experts.h"
#include "runtime/cpu/math/float_pointer.h"
#include "runtime/cpu/math/gemm.h"
#include "runtime/cpu/math/optimizer.h"
#include "runtime/cpu/math/sizes.h"
#include "runtime/cpu/math/softmax.h"
#include "runtime/cpu/math/sums.h"
#include "runtime/cpu/math/thread_pool.h"

namespace weft::runtime {
namespace {

// Random floats in [0, 1), on huge pages where the system gives them.
class Buffer {
 public:
  explicit Buffer(int64_t count, DType dtype = DType::kF32) {
    constexpr int64_t kHugePage = 2 << 20;
    const int64_t bytes = ((count * kFloatBytes / kHugePage) + 1) * kHugePage;
    data_ = static_cast<float*>(std::aligned_alloc(kHugePage, bytes));
    madvise(data_, bytes, MADV_HUGEPAGE);
    for (int64_t i = 0; i < count; ++i) WriteElement(dtype, UnitUniform(Mix32(i)), data_, i);
  }
  ~Buffer() { std::free(data_); }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  // NOLINTNEXTLINE(google-explicit-constructor): stands for its array in calls.
  operator float*() const { return data_; }
  template <typename Void>
  // NOLINTNEXTLINE(google-explicit-constructor): likewise.
  operator AnyFloatPointer<Void>() const {
    return data_;
  }

 private:
  float* data_;
};

// Registers body(state, pool) under `name`.
template <typename Body>
void Register(const std::string& name, Body body) {
  benchmark::RegisterBenchmark(name,
                               [body](benchmark::State& state) {
                                 ThreadPool pool(static_cast<int>(state.range(0)));
                                 body(state, pool);
                               })
      ->ArgName("threads")
      ->Arg(1)
      ->Arg(2)
      ->UseRealTime()
      ->Unit(benchmark::kMicrosecond);
}

void ReportFlops(benchmark::State& state, int64_t per_call) {
  state.counters["FLOP"] = {static_cast<double>(per_call),
                            benchmark::Counter::kIsIterationInvariantRate};
}

// Weights' gradients are float32 whatever the operands are.
void RegisterGemm(std::string_view name, const GemmShape& shape) {
  for (const DType dtype : {DType::kF32, DType::kBF16}) {
    Register(absl::StrCat("gemm/", name, "/", shape.m, "x", shape.n, "x", shape.k, "/",
                          DTypeName(dtype)),
             [=](benchmark::State& state, ThreadPool& pool) {
               const Gemm gemm(MicrokernelFor(dtype), {shape},
                               shape.transpose_a ? DType::kF32 : dtype, pool.threads());
               const Buffer a(shape.m * shape.k, dtype);
               const Buffer b(shape.k * shape.n, dtype);
               const Buffer c(shape.m * shape.n);
               const Buffer workspace(gemm.workspace_bytes() / kFloatBytes);
               while (state.KeepRunning()) gemm.Run(pool, a, {{.b = b, .c = c}}, workspace);
               ReportFlops(state, 2 * shape.m * shape.n * shape.k);
             });
  }
}

// The three products of a layer whose weight is [out, in], as Llama's are, or else [in, out].
void RegisterLinear(std::string_view model, int64_t tokens, int64_t in, int64_t out,
                    bool out_first) {
  RegisterGemm(absl::StrCat(model, "/y"),
               {.m = tokens, .n = out, .k = in, .transpose_b = out_first});
  RegisterGemm(absl::StrCat(model, "/dx"),
               {.m = tokens, .n = in, .k = out, .transpose_b = !out_first});
  RegisterGemm(
      absl::StrCat(model, "/dw"),
      {.m = out_first ? out : in, .n = out_first ? in : out, .k = tokens, .transpose_a = true});
}

// One of the ops of a layer of experts: y, dx, or dw for all three matrices. Each is three grouped
// products, and the time includes the sorting, the gating and the sums by token.
void TimeExperts(benchmark::State& state, ThreadPool& pool, std::string_view op,
                 const ExpertsShape& shape, DType dtype) {
  const GatedExperts layer(MicrokernelFor(dtype), shape, pool.threads());
  const int64_t rows = shape.routing.choices();
  const int64_t experts = shape.routing.experts.size();
  const auto buffers = [&](int count, int64_t size, DType type) {
    std::deque<Buffer> made;
    for (int i = 0; i < count; ++i) made.emplace_back(size, type);
    return made;
  };
  const auto tokens = buffers(3, shape.routing.tokens * shape.width, dtype);
  const auto weights = buffers(2, rows, DType::kF32);
  const auto matrices = buffers(3, experts * shape.hidden * shape.width, dtype);
  const auto gradients = buffers(3, experts * shape.hidden * shape.width, DType::kF32);
  const auto caches = buffers(5, rows * shape.hidden, dtype);
  const Buffer workspace(layer.WorkspaceBytes() / kFloatBytes);
  std::vector<int32_t> choices(rows);
  for (int64_t i = 0; i < rows; ++i) choices[i] = static_cast<int32_t>(Mix32(i) % experts);
  const ExpertsOperands in = {tokens[0],   choices.data(), weights[0], matrices[0],
                              matrices[1], matrices[2],    tokens[1]};
  while (state.KeepRunning()) {
    if (op == "y") layer.Forward(pool, in, tokens[2], caches[0], caches[1], workspace);
    if (op == "dx") {
      layer.InputGrad(
          pool, in, {caches[0], caches[1], tokens[2], weights[1], caches[2], caches[3], caches[4]},
          workspace);
    }
    for (int i = 0; i < 3 && op == "dw"; ++i) {
      layer.WeightGrad(
          pool, in, {static_cast<ExpertMatrix>(i), caches[i], nullptr, gradients[i], DType::kF32},
          workspace);
    }
  }
  ReportFlops(state, 6 * rows * shape.hidden * shape.width);
}

// Also registers a dense layer with as much arithmetic, to compare with.
void RegisterExperts(std::string_view model, const ExpertsShape& shape) {
  RegisterLinear(model, shape.routing.tokens, shape.width, shape.routing.picks * shape.hidden,
                 /*out_first=*/true);
  for (const std::string_view op : {"y", "dx", "dw"}) {
    for (const DType dtype : {DType::kF32, DType::kBF16}) {
      Register(absl::StrCat("experts/", model, "/", op, "/", DTypeName(dtype)),
               [=](benchmark::State& state, ThreadPool& pool) {
                 TimeExperts(state, pool, op, shape, dtype);
               });
    }
  }
}

void RegisterAttention(std::string_view model, const AttentionShape& shape, DType dtype) {
  for (const bool backward : {false, true}) {
    Register(
        absl::StrCat(backward ? "attention_grad/" : "attention/", model, "/", DTypeName(dtype)),
        [=](benchmark::State& state, ThreadPool& pool) {
          const Microkernel kernel = MicrokernelFor(dtype);
          const int64_t rows = shape.batch * shape.queries * shape.key_heads * shape.group;
          const int64_t count = rows * shape.head_dim;
          const Buffer q(count, dtype);
          const Buffer k(count, dtype);
          const Buffer v(count, dtype);
          const Buffer out(count);
          const Buffer lse(rows);
          const Buffer d_out(count, dtype);
          const Buffer dq(count);
          const Buffer dk(count);
          const Buffer dv(count);
          const Buffer workspace(
              std::max(AttentionWorkspaceBytes(kernel, shape, pool.threads()),
                       AttentionGradWorkspaceBytes(kernel, shape, pool.threads())) /
              kFloatBytes);
          std::vector<int32_t> positions(shape.queries);
          std::iota(positions.begin(), positions.end(), 0);
          const AttentionInputs inputs = {.q = q, .k = k, .v = v, .positions = positions.data()};
          Attention(pool, kernel, shape, inputs, out, lse, workspace);
          while (state.KeepRunning()) {
            backward ? AttentionGrad(pool, kernel, shape, inputs, {out, lse, d_out, dq, dk, dv},
                                     workspace)
                     : Attention(pool, kernel, shape, inputs, out, lse, workspace);
          }
          // Only the visible half counts, and the scores that the gradient computes again do not.
          ReportFlops(state, (backward ? 4 : 2) * count * shape.keys);
        });
  }
}

// Arrays for a routine that streams [rows, width].
struct Operands {
  int64_t rows;
  int64_t width;
  int64_t count = rows * width;
  Buffer a{count};
  Buffer b{count};
  Buffer c{count};
  Buffer y{count};
  Buffer z{count};
  std::vector<int32_t> ids = std::vector<int32_t>(rows, 1);
};

// `passes` counts the arrays that routine(pool, operands) reads, plus those that it writes.
void RegisterStream(std::string_view name, int64_t rows, int64_t width, int passes,
                    void (*routine)(ThreadPool&, const Operands&)) {
  Register(absl::StrCat(name, "/", rows, "x", width),
           [=](benchmark::State& state, ThreadPool& pool) {
             const Operands operands{rows, width};
             while (state.KeepRunning()) routine(pool, operands);
             state.SetBytesProcessed(state.iterations() * passes * operands.count * kFloatBytes);
           });
}

void RegisterRowRoutines(int64_t rows, int64_t width) {
  RegisterStream("sum_of_rows", rows, width, 1, [](ThreadPool& pool, const Operands& o) {
    SumOfRows(pool, o.rows, o.width, o.a, o.y, o.z);
  });
  RegisterStream("embedding_grad", rows, width, 2, [](ThreadPool& pool, const Operands& o) {
    EmbeddingGrad(pool, {o.rows, o.rows, o.width}, o.a, o.ids.data(), nullptr, o.y, o.z);
  });
  RegisterStream("dropout", rows, width, 2, [](ThreadPool& pool, const Operands& o) {
    pool.ParallelFor(o.count, o.width, [&](int64_t begin, int64_t end) {
      Dropout({1, 2, 3}, begin, 0.1F, end - begin, o.a + begin, o.y + begin);
    });
  });
}

void RegisterLoss(int64_t rows, int64_t classes) {
  RegisterStream("softmax_stats", rows, classes, 1, [](ThreadPool& pool, const Operands& o) {
    SoftmaxStats(pool, o.rows, o.width, 0, o.a, o.ids.data(), o.y, o.z);
  });
  RegisterStream("softmax_stats_grad", rows, classes, 2, [](ThreadPool& pool, const Operands& o) {
    SoftmaxStatsGrad(pool, o.rows, o.width, 0, o.a, o.ids.data(), o.b, o.b, o.b, o.a);
  });
}

void RegisterUpdate(int64_t rows, int64_t width) {
  RegisterStream("sum_of_squares", rows, width, 1, [](ThreadPool& pool, const Operands& o) {
    benchmark::DoNotOptimize(SumOfSquares(pool, o.count, o.a));
  });
  RegisterStream("adamw", rows, width, 7, [](ThreadPool& pool, const Operands& o) {
    pool.ParallelFor(o.count, o.width, [&](int64_t i, int64_t end) {
      AdamW({.learning_rate = 1e-3}, end - i, o.a + i, o.c + i, o.y + i, o.z + i, o.c + i, o.y + i,
            o.z + i);
    });
  });
}

void RegisterAll() {
  RegisterLinear("llama-1m", 1024, 128, 128, /*out_first=*/true);
  RegisterLinear("llama-1m", 1024, 128, 384, /*out_first=*/true);
  RegisterLinear("llama-30m", 2048, 512, 512, /*out_first=*/true);
  RegisterLinear("llama-30m", 2048, 512, 1376, /*out_first=*/true);
  RegisterLinear("llama-30m", 512, 512, 8192, /*out_first=*/true);
  RegisterLinear("gpt2-124m", 1024, 768, 2304, /*out_first=*/false);
  RegisterLinear("gpt2-124m", 1024, 3072, 768, /*out_first=*/false);
  RegisterLinear("gpt2-124m", 256, 768, 50257, /*out_first=*/true);
  RegisterExperts("moe-60m", {.routing = {.tokens = 2048, .picks = 4, .experts = {0, 32}},
                              .width = 512,
                              .hidden = 256,
                              .capacity = 8192});
  RegisterGemm("sampling", {.m = 1, .n = 50257, .k = 768, .transpose_b = true});
  RegisterGemm("sampling", {.m = 1, .n = 3072, .k = 768});
  for (const DType dtype : {DType::kF32, DType::kBF16}) {
    RegisterAttention("llama-1m", {8, 128, 128, 2, 2, 32}, dtype);
    RegisterAttention("llama-30m", {8, 256, 256, 4, 2, 64}, dtype);
    RegisterAttention("gpt2-124m", {4, 256, 256, 12, 1, 64}, dtype);
    RegisterAttention("long-8k", {1, 8192, 8192, 2, 2, 64}, dtype);
    RegisterAttention("16k-keys", {1, 16384, 16384, 2, 1, 128}, dtype);
  }
  RegisterRowRoutines(1024, 128);
  RegisterRowRoutines(2048, 512);
  RegisterLoss(512, 8192);
  RegisterLoss(256, 50257);
  RegisterUpdate(1024, 1024);
  RegisterUpdate(50257, 768);
  Register("pool_round_trip", [](benchmark::State& state, ThreadPool& pool) {
    while (state.KeepRunning()) pool.Run([](int /*worker*/) {});
  });
}

}  // namespace
}  // namespace weft::runtime

int main(int argc, char** argv) {
  weft::runtime::RegisterAll();
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
