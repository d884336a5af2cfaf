// How an ATen op is written in Weft's ops. Each family's file registers its own:
//
//   const AtenOps kActivations({
//       {"relu", [](AtenCall& c) { return Relu(c.Float()); }},
//       {"leaky_relu", [](AtenCall& c) {
//          const Tensor x = c.Float();
//          return Where(Less(ScalarLike(x, 0), x), x, x * c.Number("negative_slope", 0.01));
//        }},
//   });
//
// The importer does what all ops have in common:
//
// - An op is found as "name.overload" or else as "name". One that works in place ("relu_") or has
//   an `out` argument is the plain op, and then a write that all views of the tensor see.
// - Each result is cast to the type that the program records for it, and its shape is checked.
// - An argument that is given but never read is refused by name, so that none is silently lost.
//   The exceptions are those that the results' types imply, such as `dtype`, `size` and `device`.
//
// Arguments go by their names in ATen's schema. The program omits those that have their defaults.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "autograd/ir/builder.h"
#include "trainer/importer/archive/exported_graph.h"
#include "trainer/importer/aten/views.h"

namespace weft::trainer {

// Integers that must lie in a range. Outside it PyTorch would raise an error, or Weft's 32 bits
// would overflow.
struct IntegerRange {
  const Value* integers;
  std::string_view noun;  // For the message, such as "index".
  double least;
  double most;
  std::vector<double> also_allowed;
};

// One node of the program. Errors go to the builder, so a lowering needs no checks between its
// calls. The file may be damaged, so it must not index a shape with a number that it has not
// checked: use `Tensor::dim` and `Axis`.
class AtenCall {
 public:
  struct Operand {
    Value* value;
    const TensorMeta* meta;
  };
  using Operands = absl::flat_hash_map<std::string, Operand>;  // By their names in the program.

  AtenCall(Builder& builder, const ExportedNode& node, Operands operands,
           std::vector<const TensorMeta*> results);

  Builder& builder() const { return builder_; }
  const std::string& overload() const { return node_.overload; }

  // What the program records of a result.
  TensorType ResultType(size_t index = 0) const;
  size_t num_results() const { return results_.size(); }

  // Whether the argument is given and is not None.
  bool Has(std::string_view name) const;
  bool IsTensor(std::string_view name) const;
  // The type of a tensor or of a number.
  DType TypeOf(std::string_view name) const;

  // An empty name stands for the first argument, which schemas call `self` or `input`.
  Tensor Get(std::string_view name = "");
  // A tensor or a number, as `dtype`.
  Tensor As(DType dtype, std::string_view name = "");
  Tensor Float(std::string_view name = "") { return As(DType::kF32, name); }
  // Absent for None.
  Tensor Optional(std::string_view name);
  std::vector<Tensor> List(std::string_view name = "");  // With an absent tensor for each None.

  // Without a fallback, the argument is required.
  double Number(std::string_view name, std::optional<double> fallback = std::nullopt);
  // Clamped to ±2^62, since a slice's end may be the largest int64.
  int64_t Int(std::string_view name, std::optional<int64_t> fallback = std::nullopt);
  bool Flag(std::string_view name, bool fallback = false) { return Number(name, fallback) != 0; }
  std::string_view Text(std::string_view name, std::string_view fallback);
  // A list or a single number.
  Shape Ints(std::string_view name, Shape fallback = {});
  std::vector<double> Numbers(std::string_view name);
  // In [0, rank), or 0 if `rank` is 0, which PyTorch lets have an axis 0 or -1.
  int Axis(std::string_view name, int rank, std::optional<int64_t> fallback = std::nullopt);
  // Sorted. All of them if the argument is absent or empty.
  Shape Axes(std::string_view name, int rank);

  // For arguments that make no difference to the results.
  void Ignore(std::initializer_list<std::string_view> names);
  // Reports that Weft cannot lower this node. `why` follows the op's name in the message, as in
  // "with sparse gradients".
  Tensor Refuse(std::string_view why) const;

  // Overwrites a tensor argument, as batch norm does its running statistics.
  void Write(std::string_view name, Tensor value);
  // These return their first argument. They also record its valid range, so that the run refuses
  // any batch that leaves it.
  Tensor Indices(Tensor indices, int64_t extent, std::vector<double> also_allowed = {});
  Tensor IndicesFromEitherEnd(Tensor indices, int64_t extent);
  // For a product of integers, which may need all the 64 bits that PyTorch gives it.
  Tensor Within32Bits(Tensor result);

  // What the program records of a tensor argument, or of one in a list, such as its strides.
  const TensorMeta& MetaOf(std::string_view name = "", size_t index = 0) const;
  const TensorMeta& ResultMeta(size_t index = 0) const;

  // For the importer.
  const std::vector<std::pair<std::string, Tensor>>& writes() const { return writes_; }
  const std::vector<IntegerRange>& ranges() const { return ranges_; }
  void RefuseUnreadArguments() const;

 private:
  // Null if it is absent or None.
  const ExportedArgument* Find(std::string_view name) const;
  const ExportedArgument* Read(std::string_view name);
  Tensor Wrap(const std::string& tensor) const;
  int CheckedAxis(int64_t axis, int rank) const;
  Tensor InRange(Tensor integers, IntegerRange range);

  Builder& builder_;
  const ExportedNode& node_;
  Operands operands_;
  std::vector<const TensorMeta*> results_;
  std::vector<bool> is_read_;
  std::vector<std::pair<std::string, Tensor>> writes_;
  std::vector<IntegerRange> ranges_;
};

// New tensors, or views of the first argument. An op may leave out its last results, which are then
// an error only if the loss depends on them.
struct AtenResults {
  // NOLINTBEGIN(google-explicit-constructor): so that a lowering returns just what it has.
  AtenResults(Tensor tensor) : tensors{tensor} {}
  AtenResults(std::vector<Tensor> tensors) : tensors(std::move(tensors)) {}
  AtenResults(View view) : views{std::move(view)} {}
  // NOLINTEND(google-explicit-constructor)
  // `tensors` are the views' values, where one op gives them more cheaply than each view would.
  AtenResults(std::vector<Tensor> tensors, std::vector<View> views)
      : tensors(std::move(tensors)), views(std::move(views)) {}

  std::vector<Tensor> tensors;
  std::vector<View> views;
};

struct AtenOp {
  std::string name;  // When registering: several may be separated by spaces.
  std::function<AtenResults(AtenCall&)> lower;
};

// Adds ops for the life of the process. A name is in `aten`, unless it is such as "prims::iota".
class AtenOps {
 public:
  AtenOps(std::initializer_list<AtenOp> ops);
};

// `name` is such as "aten.add" or "aten.add.Tensor". Null if there is none.
const AtenOp* FindAtenOp(std::string_view name);
std::vector<const AtenOp*> AllAtenOps();

}  // namespace weft::trainer
