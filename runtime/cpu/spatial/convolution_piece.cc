#include "runtime/cpu/spatial/convolution_piece.h"

#include <sched.h>

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "autograd/base/status.h"
#include "oneapi/dnnl/dnnl.hpp"
#include "runtime/cpu/kernel.h"
#include "runtime/cpu/spatial/depthwise.h"
#include "runtime/plan/plan.h"
#include "runtime/shared_library.h"

namespace weft::runtime {
namespace {

using autograd::ConvolutionShape;
using autograd::ConvolutionTensor;
using Description = dnnl::memory::desc;
using Dims = dnnl::memory::dims;

// While this lives, oneDNN plans and runs this thread's work for one thread.
class OneOpenMpThread {
 public:
  OneOpenMpThread() {
    if (!OpenMp().library.status().ok()) return;  // This oneDNN was built without it.
    // Under OMP_PROC_BIND, OpenMP would pin every thread that first asks it to the same core.
    cpu_set_t cores;
    thread_local bool asked = false;
    const bool keep_cores =
        !std::exchange(asked, true) && sched_getaffinity(0, sizeof(cores), &cores) == 0;
    previous_ = OpenMp().get_threads();
    OpenMp().set_threads(1);
    if (keep_cores) sched_setaffinity(0, sizeof(cores), &cores);
  }
  ~OneOpenMpThread() {
    if (previous_ > 0) OpenMp().set_threads(previous_);
  }
  OneOpenMpThread(const OneOpenMpThread&) = delete;
  OneOpenMpThread& operator=(const OneOpenMpThread&) = delete;

 private:
  struct Functions {
    SharedLibrary library = SharedLibrary::ThisProcess();
    int (*get_threads)() = library.Find("omp_get_max_threads");
    void (*set_threads)(int) = library.Find("omp_set_num_threads");
  };

  static const Functions& OpenMp() {
    static const auto* const kFunctions = new Functions;
    return *kFunctions;
  }

  int previous_ = 0;
};

// oneDNN's C++ interface reports failures by throwing.
template <typename Body>
absl::Status CallOneDnn(Body body) {
  const OneOpenMpThread alone;
  try {
    body();
    return absl::OkStatus();
  } catch (const dnnl::error& error) {
    return absl::InternalError(absl::StrCat("oneDNN failed: ", error.what()));
  }
}

const dnnl::engine& Engine() {
  static const auto* const kEngine = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *kEngine;
}

dnnl::memory::data_type TypeOf(DType dtype) {
  return dtype == DType::kBF16 ? dnnl::memory::data_type::bf16 : dnnl::memory::data_type::f32;
}

// oneDNN has more kernels for images than for volumes, so a depth that does nothing is left out.
Dims Positions(const ConvolutionShape& shape, const autograd::Extents& extents) {
  const bool flat = shape.x[0] == 1 && shape.y[0] == 1 && shape.padding[0] == 0;
  return {extents.begin() + (flat ? 1 : 0), extents.end()};
}

// oneDNN names the channels before the positions, whatever their order in memory.
Dims DimsOf(const ConvolutionShape& shape, ConvolutionTensor tensor) {
  Dims dims = {shape.batch, shape.groups * shape.inputs};
  Dims positions = Positions(shape, shape.x);
  if (tensor == ConvolutionTensor::kY) {
    dims[1] = shape.groups * shape.outputs;
    positions = Positions(shape, shape.y);
  } else if (tensor == ConvolutionTensor::kWeight) {
    dims = {shape.groups, shape.outputs, shape.inputs};
    positions = Positions(shape, shape.window);
  }
  dims.insert(dims.end(), positions.begin(), positions.end());
  return dims;
}

// The piece's part of a tensor, within a dense one of the shape `whole`.
Description PartOf(const ConvolutionShape& shape, const ConvolutionShape& whole,
                   ConvolutionTensor tensor, DType dtype) {
  const bool is_weight = tensor == ConvolutionTensor::kWeight;
  Dims dims = DimsOf(shape, tensor);
  Dims stored = DimsOf(whole, tensor);
  if (!is_weight) std::rotate(stored.begin() + 1, stored.begin() + 2, stored.end());
  Shape strides = RowMajorStrides(stored);
  if (!is_weight) std::rotate(strides.begin() + 1, strides.end() - 1, strides.end());
  const int unused = is_weight && shape.groups == 1 ? 1 : 0;
  return {Dims(dims.begin() + unused, dims.end()), TypeOf(dtype),
          Dims(strides.begin() + unused, strides.end())};
}

// Leaves the order in memory to oneDNN.
Description InAnyOrder(const Description& like, dnnl::memory::data_type type) {
  return {like.get_dims(), type, dnnl::memory::format_tag::any};
}

class OneDnnPiece final : public ConvolutionPiece {
 public:
  explicit OneDnnPiece(const Spec& spec) {
    const ConvolutionShape& shape = spec.shape;
    // Without bfloat16 instructions, float32 is the faster.
    const DType compute = CpuTraits::OfHost().avx512_bf16 ? spec.operand_dtype : DType::kF32;
    std::array<Description, 3> wanted;  // In the order of ConvolutionTensor.
    for (int i = 0; i < 3; ++i) {
      const ConvolutionTensor tensor = shape.tensors[i];
      const DType dtype = i < 2 ? spec.operand_dtype : spec.result_dtype;
      tensors_[i].given = PartOf(shape, spec.whole, tensor, dtype);
      const bool is_weight = tensor == ConvolutionTensor::kWeight;
      // A weight's gradient is computed in float32, since in bfloat16 some of oneDNN's kernels
      // would round it after each image.
      const bool wide = i == 2 && (is_weight || dtype == DType::kF32);
      const Description dense = PartOf(shape, shape, tensor, wide ? DType::kF32 : compute);
      wanted[static_cast<int>(tensor)] =
          is_weight ? InAnyOrder(dense, dense.get_data_type()) : dense;
    }
    Choose(shape, wanted);
    workspace_bytes_ = AlignInArena(static_cast<int64_t>(chosen_.scratchpad_desc().get_size()));
    for (Argument& tensor : tensors_) {
      tensor.used = chosen_.query_md(dnnl::query::exec_arg_md, tensor.role);
      if (tensor.used == tensor.given) continue;
      tensor.copy_at = workspace_bytes_;
      workspace_bytes_ += AlignInArena(static_cast<int64_t>(tensor.used.get_size()));
    }
  }

  int64_t workspace_bytes() const override { return workspace_bytes_; }

  absl::Status Run(const std::array<std::byte*, 3>& tensors, std::byte* workspace) const override {
    return CallOneDnn([&] {
      const Code& code = GenerateCode();
      dnnl::stream stream(Engine());
      std::unordered_map<int, dnnl::memory> arguments = {
          {DNNL_ARG_SCRATCHPAD, {chosen_.scratchpad_desc(), Engine(), workspace}}};
      std::array<dnnl::memory, 3> given;
      for (int i = 0; i < 3; ++i) {
        const Argument& tensor = tensors_[i];
        given[i] = {tensor.given, Engine(), tensors[i]};
        arguments[tensor.role] =
            tensor.copy_at ? dnnl::memory(tensor.used, Engine(), workspace + *tensor.copy_at)
                           : given[i];
      }
      for (const int i : {0, 1}) {
        if (code.copies[i]) code.copies[i].execute(stream, given[i], arguments[tensors_[i].role]);
      }
      code.convolution.execute(stream, arguments);
      if (code.copies[2]) code.copies[2].execute(stream, arguments[tensors_[2].role], given[2]);
      stream.wait();
    });
  }

 private:
  struct Argument {
    int role;  // One of oneDNN's DNNL_ARG_ numbers.
    Description given;
    Description used;
    std::optional<int64_t> copy_at;  // The offset of a copy in the workspace, if those two differ.
  };

  struct Code {
    dnnl::primitive convolution;
    std::array<dnnl::reorder, 3> copies;
  };

  void Choose(const ConvolutionShape& shape, const std::array<Description, 3>& wanted) {
    const auto& [x, weight, y] = wanted;
    const Dims stride = Positions(shape, shape.stride);
    const Dims padding = Positions(shape, shape.padding);
    Dims gaps = Positions(shape, shape.dilation);
    for (int64_t& gap : gaps) --gap;
    dnnl::primitive_attr options;
    options.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    constexpr auto kDirect = dnnl::algorithm::convolution_direct;
    const auto choose = [&](const dnnl::primitive_desc& chosen, std::array<int, 3> roles) {
      chosen_ = chosen;
      for (int i = 0; i < 3; ++i) tensors_[i].role = roles[i];
    };
    const auto forward = [&](const std::array<Description, 3>& tensors) {
      return dnnl::convolution_forward::primitive_desc(Engine(), dnnl::prop_kind::forward_training,
                                                       kDirect, tensors[0], tensors[1], tensors[2],
                                                       stride, gaps, padding, padding, options);
    };
    if (shape.tensors[2] == ConvolutionTensor::kY)
      return choose(forward(wanted), {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST});
    // A gradient must name a forward convolution, as a hint.
    const auto type = y.get_data_type();
    const auto hint = forward({InAnyOrder(x, type), InAnyOrder(weight, type), y});
    if (shape.tensors[2] == ConvolutionTensor::kX) {
      return choose(
          dnnl::convolution_backward_data::primitive_desc(Engine(), kDirect, x, weight, y, stride,
                                                          gaps, padding, padding, hint, options),
          {DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_SRC});
    }
    choose(dnnl::convolution_backward_weights::primitive_desc(
               Engine(), kDirect, x, weight, y, stride, gaps, padding, padding, hint, options),
           {DNNL_ARG_DIFF_DST, DNNL_ARG_SRC, DNNL_ARG_DIFF_WEIGHTS});
  }

  const Code& GenerateCode() const {
    const std::scoped_lock lock(mutex_);
    if (code_) return *code_;
    Code code = {dnnl::primitive(chosen_)};
    for (int i = 0; i < 3; ++i) {
      const Argument& tensor = tensors_[i];
      if (!tensor.copy_at) continue;
      code.copies[i] = dnnl::reorder(
          dnnl::reorder::primitive_desc(Engine(), i < 2 ? tensor.given : tensor.used, Engine(),
                                        i < 2 ? tensor.used : tensor.given));
    }
    return code_.emplace(std::move(code));
  }

  std::array<Argument, 3> tensors_;  // The operands and the result.
  dnnl::primitive_desc chosen_;
  int64_t workspace_bytes_;  // The scratchpad comes first.
  mutable std::mutex mutex_;
  mutable std::optional<Code> code_;
};

class DepthwiseWeightPiece final : public ConvolutionPiece {
 public:
  explicit DepthwiseWeightPiece(const Spec& spec)
      : spec_(spec), places_(NumElements(spec.shape.window)) {}

  static bool Takes(const ConvolutionShape& whole) {
    return whole.tensors[2] == ConvolutionTensor::kWeight && whole.groups > 1 &&
           whole.inputs == 1 && whole.outputs == 1;
  }

  int64_t workspace_bytes() const override {
    return AlignInArena(places_ * spec_.shape.groups * kFloatBytes);
  }

  absl::Status Run(const std::array<std::byte*, 3>& tensors, std::byte* workspace) const override {
    const int64_t groups = spec_.shape.groups;
    auto* sums = reinterpret_cast<float*>(workspace);
    std::fill_n(sums, places_ * groups, 0.0F);
    AddDepthwiseWeightGrad(spec_.shape, spec_.whole.groups, {spec_.operand_dtype, tensors[0]},
                           {spec_.operand_dtype, tensors[1]}, sums);
    for (int64_t i = 0; i < groups * places_; ++i)
      WriteElement(spec_.result_dtype, sums[i % places_ * groups + i / places_], tensors[2], i);
    return absl::OkStatus();
  }

 private:
  Spec spec_;
  int64_t places_;
};

std::unique_ptr<ConvolutionPiece> NewPiece(const ConvolutionPiece::Spec& spec) {
  if (DepthwiseWeightPiece::Takes(spec.whole)) return std::make_unique<DepthwiseWeightPiece>(spec);
  return std::make_unique<OneDnnPiece>(spec);
}

std::vector<int64_t> KeyOf(const ConvolutionPiece::Spec& spec) {
  const auto& [shape, whole, operand_dtype, result_dtype] = spec;
  std::vector<int64_t> key = {static_cast<int64_t>(shape.tensors[2]), SizeOf(operand_dtype),
                              SizeOf(result_dtype), shape.batch};
  for (const ConvolutionShape& part : {shape, whole})
    key.insert(key.end(), {part.groups, part.inputs, part.outputs});
  for (const auto& extents : {shape.x, shape.window, shape.stride, shape.padding, shape.dilation})
    key.insert(key.end(), extents.begin(), extents.end());
  return key;
}

}  // namespace

absl::StatusOr<const ConvolutionPiece*> ConvolutionPiece::For(const Spec& spec) {
  static std::mutex mutex;
  static auto* const kPieces =
      new std::map<std::vector<int64_t>, std::unique_ptr<ConvolutionPiece>>;
  const std::scoped_lock lock(mutex);
  std::unique_ptr<ConvolutionPiece>& piece = (*kPieces)[KeyOf(spec)];
  if (piece == nullptr) WEFT_RETURN_IF_ERROR(CallOneDnn([&] { piece = NewPiece(spec); }));
  return piece.get();
}

}  // namespace weft::runtime
