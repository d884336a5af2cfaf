// A `product_fusion` is one call of cuBLASLt if its region is an Epilogue and the library has an
// algorithm for it. Otherwise each product leaves its sums in the workspace, and a tape does the
// rest. The workspace is always reserved, since a plan is made before the library can be asked.
#include <algorithm>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "autograd/base/status.h"
#include "autograd/ops/fusion.h"
#include "glog/logging.h"
#include "runtime/cuda/choice/fusion_choice.h"
#include "runtime/cuda/fusion/device_tape.h"
#include "runtime/cuda/products/product.h"

namespace weft::runtime::cuda {
namespace {

int64_t FloatArrayBytes(int64_t count) {
  return CeilDiv(count * SizeOf(DType::kF32), kGemmAlignment) * kGemmAlignment;
}

// Which of the node's results a value of its region is.
int ResultNumber(const Value& value) {
  return std::ranges::find(value.uses(), nullptr, &Use::user)->index;
}

ProductProblem ProblemOf(const BoundNode& fusion, const Node& product, bool with_addend) {
  const auto shard = [&](int i) { return fusion.operand(product.operand(i)->index()); };
  with_addend = with_addend && product.num_operands() > 2;
  ProductProblem problem =
      ProductProblemOf(product, shard(0).shape, shard(1).shape, with_addend ? shard(2).size() : 0);
  if (!with_addend) problem.addend = Addend::kNone;
  return problem;
}

// A product with its whole epilogue.
class OneCall {
 public:
  OneCall(const Epilogue& epilogue, const ProductProblem& problem)
      : problem_(problem),
        a_(epilogue.product->operand(0)->index()),
        b_(epilogue.product->operand(1)->index()),
        result_(ResultNumber(*epilogue.result)),
        gelu_(epilogue.gelu) {
    problem_.result_bytes = SizeOf(epilogue.result->dtype());
    if (epilogue.addend != nullptr) addend_ = epilogue.addend->index();
    if (epilogue.pre_activation != nullptr)
      pre_activation_ = ResultNumber(*epilogue.pre_activation);
    if (epilogue.bias != nullptr) {
      bias_ = epilogue.bias->index();
      widens_bias_ = epilogue.bias->dtype() != epilogue.result->dtype();
    }
  }

  int64_t workspace_bytes() const {
    return kGemmAlignment + FloatArrayBytes(problem_.n) +
           GemmWorkspaceBytes(MultiplyAdds(problem_));
  }

  absl::Status Load(const KernelCall& call) {
    const ProductProblem& p = problem_;
    GemmArguments x = {.batch = p.batch,
                       .a = DeviceMatrix::Dense(p.m, p.k, p.transpose_a, p.operand_bytes),
                       .b = DeviceMatrix::Dense(p.k, p.n, p.transpose_b, p.operand_bytes),
                       .d = DeviceMatrix::Dense(p.m, p.n, false, p.result_bytes),
                       .transpose_a = p.transpose_a,
                       .transpose_b = p.transpose_b,
                       .tf32 = p.tf32,
                       .gelu = gelu_,
                       .workspace = AlignedForGemm(call.workspace) + FloatArrayBytes(p.n),
                       .workspace_bytes = GemmWorkspaceBytes(MultiplyAdds(p))};
    x.a.data = static_cast<std::byte*>(call.operands[a_]);
    x.b.data = static_cast<std::byte*>(call.operands[b_]);
    x.d.data = call.result<std::byte>(result_);
    if (addend_) x.addend = call.operand(*addend_);
    if (bias_) x.bias = widens_bias_ ? WideBias(call) : call.operand(*bias_);
    if (pre_activation_) x.pre_activation = call.result(*pre_activation_);
    WEFT_ASSIGN_OR_RETURN(gemm_, Gemm::Create(x));
    return absl::OkStatus();
  }

  absl::Status Run(const KernelCall& call) const {
    if (widens_bias_) {
      WEFT_RETURN_IF_ERROR(
          ToStatus(LaunchWidenRow(call.stream, problem_.n, call.operand(*bias_), WideBias(call))));
    }
    return gemm_->Run(call.stream);
  }

 private:
  static float* WideBias(const KernelCall& call) {
    return reinterpret_cast<float*>(AlignedForGemm(call.workspace));
  }

  ProductProblem problem_;
  // The numbers of the node's operands and results.
  int a_, b_, result_;
  std::optional<int> addend_, bias_, pre_activation_;
  bool gelu_;
  bool widens_bias_ = false;
  std::optional<Gemm> gemm_;
};

// The products one after another, and then the tape if there is one.
class SeparateCalls {
 public:
  SeparateCalls(const BoundNode& bound, std::optional<DeviceTape> tape) : tape_(std::move(tape)) {
    for (const Node* node : autograd::ProductsIn(bound.node)) {
      ProductProblem problem = ProblemOf(bound, *node, /*with_addend=*/!tape_);
      const int64_t size = problem.batch * problem.m * problem.n;
      if (tape_) problem.result_bytes = SizeOf(DType::kF32);
      Part& part = parts_.emplace_back(Part{DeviceProduct(problem), size == 0});
      for (const Value* operand : node->operands().first(tape_ ? 2 : node->num_operands()))
        part.operands.push_back(operand->index());
      if (tape_) {
        part.sums_at = std::exchange(sums_bytes_, sums_bytes_ + FloatArrayBytes(size));
      } else {
        part.result = ResultNumber(*node->result());
      }
    }
  }

  // The sums come first. The products and the tape use the rest in turn.
  int64_t workspace_bytes() const {
    int64_t most = tape_ ? tape_->workspace_bytes() : 0;
    for (const Part& part : parts_) most = std::max(most, part.product.workspace_bytes());
    return sums_bytes_ + most;
  }

  absl::Status Load(const KernelCall& call) { return ForEachPart(call, &DeviceProduct::Load); }

  absl::Status Run(const KernelCall& call) {
    WEFT_RETURN_IF_ERROR(ForEachPart(call, &DeviceProduct::Run));
    if (!tape_) return absl::OkStatus();
    std::vector<void*> sums;
    sums.reserve(parts_.size());
    for (const Part& part : parts_) sums.push_back(call.workspace + part.sums_at);
    KernelCall rest = call;
    rest.workspace += sums_bytes_;
    return tape_->Run(rest, sums);
  }

 private:
  struct Part {
    DeviceProduct product;
    bool empty;
    std::vector<int> operands;
    int result = 0;       // Without a tape.
    int64_t sums_at = 0;  // With one.
  };

  template <typename Method>
  absl::Status ForEachPart(const KernelCall& call, Method method) {
    for (Part& part : parts_) {
      if (part.empty) continue;
      std::vector<void*> operands;
      operands.reserve(part.operands.size());
      for (const int operand : part.operands) operands.push_back(call.operands[operand]);
      void* const result = tape_ ? call.workspace + part.sums_at : call.result(part.result);
      WEFT_RETURN_IF_ERROR((part.product.*method)(
          {call.stream, operands, {&result, 1}, call.workspace + sums_bytes_}));
    }
    return absl::OkStatus();
  }

  std::optional<DeviceTape> tape_;
  std::vector<Part> parts_;
  int64_t sums_bytes_ = 0;
};

struct ProductFusion {
  absl::Status Load(const KernelCall& call) {
    if (fused) {
      absl::Status loaded = fused->Load(call);
      if (!absl::IsUnimplemented(loaded)) return loaded;
      LOG_FIRST_N(WARNING, 1) << "a product and its epilogue run as two kernels, which is slower: "
                              << loaded.message();
      fused.reset();
    }
    return separate.Load(call);
  }
  absl::Status Run(const KernelCall& call) { return fused ? fused->Run(call) : separate.Run(call); }

  SeparateCalls separate;
  std::optional<OneCall> fused;
};

Kernel PrepareProductFusion(const BoundNode& bound) {
  Kernel kernel;
  std::optional<DeviceTape> tape;
  if (!HoldsOnlyProducts(bound.node)) {
    absl::StatusOr<DeviceTape> made = DeviceTape::Create(bound, kernel.constants);
    if (!made.ok()) return FailingKernel(made.status());
    tape = *std::move(made);
  }
  const auto fusion = std::make_shared<ProductFusion>(ProductFusion{{bound, std::move(tape)}});
  kernel.workspace_bytes = fusion->separate.workspace_bytes();
  if (const std::optional<Epilogue> epilogue = EpilogueOfRegion(bound.node)) {
    const ProductProblem problem = ProblemOf(bound, *epilogue->product, /*with_addend=*/false);
    if (RunsInOneCall(*epilogue, problem)) {
      fusion->fused.emplace(*epilogue, problem);
      kernel.workspace_bytes = std::max(kernel.workspace_bytes, fusion->fused->workspace_bytes());
    }
  }
  kernel.load = [fusion](const KernelCall& call) { return fusion->Load(call); };
  kernel.run = [fusion](const KernelCall& call) { return fusion->Run(call); };
  return kernel;
}

const KernelRegistration kProductFusionKernel({std::string(autograd::kProductFusion),
                                               PrepareProductFusion, DeviceTape::Accepts,
                                               "cublaslt"});

}  // namespace
}  // namespace weft::runtime::cuda
