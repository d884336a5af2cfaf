// Shares a convolution among a rank's threads. Each takes some of the images and some of the
// result's channels, and needs nothing from the others.
//
// A thread that takes all the channels must reorder the whole weight for oneDNN, and one that takes
// some must copy its part of the activations. So early layers, with their small weights, are split
// by image, and late ones by channel. The split depends only on the shapes and the number of
// threads, so a run repeats to the bit.
#include <algorithm>
#include <array>
#include <limits>
#include <vector>

#include "autograd/base/status.h"
#include "autograd/ops/convolution.h"
#include "runtime/cpu/kernel.h"
#include "runtime/cpu/math/sizes.h"
#include "runtime/cpu/math/sums.h"
#include "runtime/cpu/spatial/convolution_piece.h"
#include "runtime/plan/plan.h"

namespace weft::runtime {
namespace {

using autograd::ConvolutionShape;
using autograd::ConvolutionTensor;

// A core does about this many multiply-adds in the time that it takes to copy an element.
constexpr double kMultiplyAddsPerCopy = 64;

class ConvolutionSplit {
 public:
  ConvolutionSplit(const ConvolutionShape& whole, int64_t image_parts, int64_t channel_parts)
      : whole_(whole), image_parts_(image_parts), channel_parts_(channel_parts) {
    const bool makes_x = whole.tensors[2] == ConvolutionTensor::kX;
    channels_ = makes_x ? &ConvolutionShape::inputs : &ConvolutionShape::outputs;
    if (whole.groups > 1) {
      grain_ = CeilDiv(grain_, whole.*channels_);
      channels_ = &ConvolutionShape::groups;
    }
    channel_parts_ = std::min(channel_parts, CeilDiv(whole.*channels_, grain_));
  }

  static ConvolutionSplit Fastest(const ConvolutionShape& whole, int threads) {
    ConvolutionSplit best(whole, 1, 1);
    for (int64_t images = std::min<int64_t>(threads, whole.batch); images >= 1; --images) {
      for (const int64_t channels : {int64_t{1}, threads / images}) {
        const ConvolutionSplit split(whole, images, channels);
        if (split.Cost() < best.Cost()) best = split;
      }
    }
    return best;
  }

  int64_t parts() const { return image_parts_ * channel_parts_; }

  // How many partial results must be summed. A weight's gradient has one for each part of the
  // batch.
  int64_t terms() const {
    return whole_.tensors[2] == ConvolutionTensor::kWeight ? image_parts_ : 1;
  }

  ConvolutionShape ShapeOf(int64_t part) const {
    ConvolutionShape shape = whole_;
    shape.batch = Images(part).size();
    shape.*channels_ = Channels(part).size();
    return shape;
  }

  // The offset at which a part starts in a tensor. The partial results of a weight's gradient lie
  // one after another.
  int64_t FirstElement(int64_t part, ConvolutionTensor tensor) const {
    ConvolutionShape before = {};
    before.*channels_ = Channels(part).begin;
    const int64_t output = before.groups * whole_.outputs + before.outputs;
    if (tensor == ConvolutionTensor::kWeight) {
      return part / channel_parts_ % terms() * Size(whole_, tensor) +
             (output * whole_.inputs + before.inputs) * NumElements(whole_.window);
    }
    return Images(part).begin * (Size(whole_, tensor) / whole_.batch) +
           (tensor == ConvolutionTensor::kY ? output
                                            : before.groups * whole_.inputs + before.inputs);
  }

 private:
  static int64_t Size(const ConvolutionShape& s, ConvolutionTensor tensor) {
    if (tensor == ConvolutionTensor::kX) return s.batch * NumElements(s.x) * s.groups * s.inputs;
    if (tensor == ConvolutionTensor::kY) return s.batch * NumElements(s.y) * s.groups * s.outputs;
    return s.groups * s.outputs * s.inputs * NumElements(s.window);
  }

  Range Images(int64_t part) const {
    return EvenPart(whole_.batch, 1, image_parts_, part / channel_parts_);
  }
  Range Channels(int64_t part) const {
    return EvenPart(whole_.*channels_, grain_, channel_parts_, part % channel_parts_);
  }

  // The time of the first part, which is the largest. The unit is the time to copy one element.
  double Cost() const {
    using enum ConvolutionTensor;
    const ConvolutionShape part = ShapeOf(0);
    int64_t copied = Size(part, kWeight) * (terms() > 1 ? 2 : 1);
    if (part.groups * part.inputs < whole_.groups * whole_.inputs) copied += Size(part, kX);
    if (part.groups * part.outputs < whole_.groups * whole_.outputs) copied += Size(part, kY);
    return static_cast<double>(copied) + static_cast<double>(Size(part, kWeight)) *
                                             static_cast<double>(part.batch * NumElements(part.y)) /
                                             kMultiplyAddsPerCopy;
  }

  ConvolutionShape whole_;
  int64_t image_parts_;
  int64_t channel_parts_;
  int64_t ConvolutionShape::* channels_;  // The axis that is split.
  int64_t grain_ = 2 * kLineFloats;
};

struct ConvolutionTask {
  const ConvolutionPiece* piece;
  std::array<int64_t, 3> first_bytes;  // In the operands and the result.
  int64_t workspace_at;
};

absl::StatusOr<Kernel> SplitConvolution(const KernelSetup& setup, const ConvolutionShape& whole) {
  const auto split = ConvolutionSplit::Fastest(whole, setup.threads);
  const int64_t terms = split.terms();
  const int64_t size = setup.result().size();
  const DType dtype = setup.result().dtype;
  // The workspace starts with the partial results, if any, followed by the tasks' scratch. The
  // final sum reuses that scratch.
  const int64_t terms_bytes = terms > 1 ? AlignInArena(terms * size * kFloatBytes) : 0;
  int64_t bytes = terms_bytes;
  std::vector<ConvolutionTask> tasks(split.parts());
  for (int64_t part = 0; part < split.parts(); ++part) {
    const ConvolutionPiece::Spec spec = {split.ShapeOf(part), whole, setup.operand(0).dtype,
                                         terms > 1 ? DType::kF32 : dtype};
    ConvolutionTask& task = tasks[part];
    WEFT_ASSIGN_OR_RETURN(task.piece, ConvolutionPiece::For(spec));
    for (int i = 0; i < 3; ++i) {
      task.first_bytes[i] = split.FirstElement(part, whole.tensors[i]) *
                            SizeOf(i < 2 ? spec.operand_dtype : spec.result_dtype);
    }
    task.workspace_at = std::exchange(bytes, bytes + task.piece->workspace_bytes());
  }
  if (terms > 1)
    bytes = std::max(bytes, terms_bytes + SumOfRowsWorkspaceBytes(size, setup.threads));

  const auto run = [=](const KernelCall& call) -> absl::Status {
    std::array<std::byte*, 3> tensors = {static_cast<std::byte*>(call.operands[0]),
                                         static_cast<std::byte*>(call.operands[1]),
                                         terms > 1 ? call.workspace : call.result<std::byte>()};
    std::vector<absl::Status> statuses(tasks.size());
    call.pool.ForEachTask(std::ssize(tasks), [&](int /*worker*/, int64_t i) {
      const auto& [piece, first, workspace_at] = tasks[i];
      statuses[i] =
          piece->Run({tensors[0] + first[0], tensors[1] + first[1], tensors[2] + first[2]},
                     call.workspace + workspace_at);
    });
    for (const absl::Status& status : statuses) WEFT_RETURN_IF_ERROR(status);
    if (terms > 1) {
      SumOfRows(call.pool, terms, size, {DType::kF32, call.workspace}, {dtype, call.results[0]},
                call.workspace + terms_bytes);
    }
    return absl::OkStatus();
  };
  return Kernel(run, bytes);
}

Kernel PrepareConvolution(const KernelSetup& setup) {
  const ShardType& result = setup.result();
  if (setup.operand(0).size() == 0 || setup.operand(1).size() == 0 || result.size() == 0) {
    return Kernel([bytes = result.size() * result.element_bytes()](const KernelCall& call) {
      std::fill_n(call.result<std::byte>(), bytes, std::byte());
    });
  }
  absl::StatusOr<Kernel> kernel =
      SplitConvolution(setup, ConvolutionShape::Of(setup.node, setup.operand(0).shape,
                                                   setup.operand(1).shape, result.shape));
  if (kernel.ok()) return *std::move(kernel);
  return Kernel([error = kernel.status()](const KernelCall&) { return error; });
}

KernelRegistration RegisterConvolution(std::string op) {
  return KernelRegistration(
      {.op = std::move(op), .prepare = PrepareConvolution, .handles_bf16 = true});
}

const std::array kConvolutions = {RegisterConvolution("convolution"),
                                  RegisterConvolution("convolution_input_grad"),
                                  RegisterConvolution("convolution_weight_grad")};

}  // namespace
}  // namespace weft::runtime
