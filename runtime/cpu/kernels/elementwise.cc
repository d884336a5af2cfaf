// Elementwise ops, with broadcasting. Each is one contiguous loop per element type, which a common
// driver feeds in blocks.
#include "runtime/cpu/math/elementwise.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <functional>
#include <utility>

#include "autograd/base/random.h"
#include "autograd/ops/element.h"
#include "autograd/ops/shapes.h"
#include "runtime/cpu/kernel.h"
#include "runtime/cpu/loops.h"

namespace weft::runtime {
namespace {

constexpr size_t kMaxOperands = LoopNest::kMaxArrays - 1;
constexpr int64_t kBlock = 512;

using Bool = uint8_t;
using Inputs = std::array<const void*, kMaxOperands>;
using Loop = std::function<void(int64_t count, const Inputs& in, void* out)>;

template <typename Function, typename... In>
void Apply(int64_t count, const Inputs& in, void* __restrict out) {
  [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    const Inputs inputs = in;  // A local copy, so that the compiler knows that no store changes it.
    auto* results = static_cast<std::invoke_result_t<Function, In...>*>(out);
    for (int64_t i = 0, n = count; i < n; ++i) {
      results[i] = Function()(static_cast<const In*>(inputs[kIndex])[i]...);
    }
  }(std::index_sequence_for<In...>());
}

// The loop of a function without state, on operands of the given types.
template <typename... In, typename Function>
Loop LoopOf(Function) {
  return Apply<Function, In...>;
}

class Broadcaster {
 public:
  Broadcaster(const KernelSetup& setup, Loop loop)
      : nest_(setup.result().shape, StridesOf(setup)), loop_(std::move(loop)) {
    for (size_t i = 0; i < setup.operands.size(); ++i)
      bytes_[i] = setup.operands[i].element_bytes();
    bytes_[setup.operands.size()] = setup.result().element_bytes();
  }

  void operator()(const KernelCall& call) const {
    nest_.ForEachRun(call.pool,
                     [&](const LoopNest::Offsets& at, int64_t length) { Run(call, at, length); });
  }

 private:
  using Buffer = std::array<uint32_t, kBlock>;

  // The operands' and then the result's.
  static std::vector<Shape> StridesOf(const KernelSetup& setup) {
    std::vector<Shape> strides;
    strides.reserve(setup.operands.size() + 1);
    for (const ShardType& operand : setup.operands) {
      strides.push_back(BroadcastStrides(operand.shape, setup.result().shape.size()));
    }
    strides.push_back(RowMajorStrides(setup.result().shape));
    return strides;
  }

  void Run(const KernelCall& call, const LoopNest::Offsets& at, int64_t length) const {
    const size_t operands = call.operands.size();
    const auto element = [&](size_t i, int64_t index) {
      return call.operand<std::byte>(i) + ((at[i] + index) * bytes_[i]);
    };
    std::array<Buffer, kMaxOperands> repeated;
    Inputs in = {};
    for (size_t i = 0; i < operands; ++i) {
      if (nest_.inner_stride(i) != 0) continue;
      Repeat(element(i, 0), bytes_[i], std::min(length, kBlock), repeated[i].data());
      in[i] = repeated[i].data();
    }
    // The loops assume that their output aliases no input, so an in-place op goes through a buffer.
    const bool in_place = std::ranges::find(call.operands, call.results[0]) != call.operands.end();
    Buffer staged;
    for (int64_t done = 0; done < length; done += kBlock) {
      const int64_t count = std::min(kBlock, length - done);
      for (size_t i = 0; i < operands; ++i) {
        if (nest_.inner_stride(i) != 0) in[i] = element(i, done);
      }
      void* out = call.result<std::byte>() + ((at[operands] + done) * bytes_[operands]);
      loop_(count, in, in_place ? staged.data() : out);
      if (in_place) std::memcpy(out, staged.data(), count * bytes_[operands]);
    }
  }

  LoopNest nest_;
  Loop loop_;
  std::array<int64_t, LoopNest::kMaxArrays> bytes_ = {};
};

// A loop for each element type of an op's last operand.
struct Loops {
  Loop f32, i32, boolean;

  Kernel operator()(const KernelSetup& setup) const {
    const DType dtype = setup.operands.back().dtype;
    return Kernel(
        Broadcaster(setup, dtype == DType::kF32 ? f32 : (dtype == DType::kI32 ? i32 : boolean)));
  }
};

KernelRegistration Register(std::string op, Loops loops) {
  return KernelRegistration({std::move(op), std::move(loops)});
}

template <typename Function>
Loops OnFloat(Function function) {
  return {LoopOf<float>(function)};
}

// With `Int` unsigned, integers wrap.
template <typename Int, typename Function>
Loops OnNumbers(Function function) {
  return {LoopOf<float, float>(function), LoopOf<Int, Int>(function)};
}

template <typename To>
Loops Casts() {
  constexpr auto kConvert = []<typename From>(From x) -> To {
    if constexpr (std::is_same_v<To, Bool> || std::is_same_v<From, Bool>) {
      return x != 0 ? 1 : 0;
    } else if constexpr (std::is_same_v<To, int32_t>) {
      return static_cast<To>(RoundTo(DType::kI32, x));
    } else {
      return static_cast<To>(x);
    }
  };
  return {LoopOf<float>(kConvert), LoopOf<int32_t>(kConvert), LoopOf<Bool>(kConvert)};
}

constexpr auto kNegate = [](auto x) { return -x; };
constexpr auto kEqual = [](auto a, auto b) -> Bool { return a == b; };
constexpr auto kChoose = [](Bool condition, auto a, auto b) { return condition != 0 ? a : b; };

const std::array kGeneric = {
    Register("neg", {LoopOf<float>(kNegate), LoopOf<uint32_t>(kNegate)}),
    Register("abs",
             {LoopOf<float>([](float x) { return std::abs(x); }),
              LoopOf<uint32_t>([](uint32_t x) { return static_cast<int32_t>(x) < 0 ? -x : x; })}),
    Register("reciprocal", OnFloat([](float x) { return 1 / x; })),
    Register("sqrt", OnFloat([](float x) { return std::sqrt(x); })),
    Register("rsqrt", OnFloat([](float x) { return 1 / std::sqrt(x); })),
    Register("exp", OnFloat([](float x) { return std::exp(x); })),
    Register("log", OnFloat([](float x) { return std::log(x); })),
    Register("sin", OnFloat([](float x) { return std::sin(x); })),
    Register("cos", OnFloat([](float x) { return std::cos(x); })),
    Register("tanh", OnFloat([](float x) { return std::tanh(x); })),
    Register("sigmoid", OnFloat([](float x) { return 1 / (1 + std::exp(-x)); })),
    Register("erf", OnFloat([](float x) { return std::erf(x); })),

    Register("sub", OnNumbers<uint32_t>(std::minus())),
    Register("div", {LoopOf<float, float>(std::divides())}),
    Register("pow", {LoopOf<float, float>([](float a, float b) { return std::pow(a, b); })}),
    Register("maximum",
             OnNumbers<int32_t>([](auto a, auto b) { return a > b || std::isnan(a) ? a : b; })),
    Register("minimum",
             OnNumbers<int32_t>([](auto a, auto b) { return a < b || std::isnan(a) ? a : b; })),
    Register("log_add_exp", {LoopOf<float, float>([](float a, float b) {
               return static_cast<float>(Combine(Reduction::kLogSumExp, a, b));
             })}),

    Register("equal", {LoopOf<float, float>(kEqual), LoopOf<int32_t, int32_t>(kEqual),
                       LoopOf<Bool, Bool>(kEqual)}),
    Register("less", OnNumbers<int32_t>([](auto a, auto b) -> Bool { return a < b; })),
    Register("less_equal", OnNumbers<int32_t>([](auto a, auto b) -> Bool { return a <= b; })),
    Register("and", {.boolean = LoopOf<Bool, Bool>(
                         [](Bool a, Bool b) -> Bool { return a != 0 && b != 0; })}),
    Register("not", {.boolean = LoopOf<Bool>([](Bool x) -> Bool { return x == 0; })}),
    Register("where", {LoopOf<Bool, float, float>(kChoose), LoopOf<Bool, int32_t, int32_t>(kChoose),
                       LoopOf<Bool, Bool, Bool>(kChoose)}),
};

// Whether `operand` is float32 and needs no broadcast.
bool IsFullFloat(const KernelSetup& setup, int operand) {
  return setup.result().dtype == DType::kF32 &&
         setup.operand(operand).size() == setup.result().size();
}

Kernel PrepareAdd(const KernelSetup& setup) {
  if (!IsFullFloat(setup, 0) || !IsFullFloat(setup, 1))
    return OnNumbers<uint32_t>(std::plus())(setup);
  return Kernel([count = setup.result().size()](const KernelCall& call) {
    Add(call.pool, count, call.operand(0), call.operand(1), call.result());
  });
}

Kernel PrepareMultiply(const KernelSetup& setup) {
  const int64_t count = setup.result().size();
  if (IsFullFloat(setup, 0) && IsFullFloat(setup, 1)) {
    return Kernel([=](const KernelCall& call) {
      Multiply(call.pool, count, call.operand(0), call.operand(1), call.result());
    });
  }
  for (const int full : {0, 1}) {
    if (!IsFullFloat(setup, full) || setup.operand(1 - full).size() != 1) continue;
    return Kernel([=](const KernelCall& call) {
      Scale(call.pool, count, call.operand(full), *call.operand(1 - full), call.result());
    });
  }
  return OnNumbers<uint32_t>(std::multiplies())(setup);
}

Kernel PrepareCast(const KernelSetup& setup) {
  const DType to = setup.result().dtype;
  if (to == DType::kF32) return Casts<float>()(setup);
  return to == DType::kI32 ? Casts<int32_t>()(setup) : Casts<Bool>()(setup);
}

Kernel PrepareDropoutKeeps(const KernelSetup& setup) {
  const auto rate = static_cast<float>(setup.node.attr<double>(kDropoutRate));
  return Kernel(Broadcaster(setup, [rate](int64_t count, const Inputs& in, void* out) {
    const auto* parents = static_cast<const uint32_t*>(in[0]);
    const auto* indices = static_cast<const uint32_t*>(in[1]);
    for (int64_t i = 0; i < count; ++i) {
      static_cast<Bool*>(out)[i] = DropoutKeeps(DerivedBits(parents[i], indices[i]), rate);
    }
  }));
}

const KernelRegistration kAdd({"add", PrepareAdd});
const KernelRegistration kMultiply({"mul", PrepareMultiply});
const KernelRegistration kCast({"cast", PrepareCast});
const KernelRegistration kDropoutKeeps({"dropout_keeps", PrepareDropoutKeeps});

}  // namespace
}  // namespace weft::runtime
