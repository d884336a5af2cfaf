#include "trainer/engine/batch.h"

#include "autograd/base/status.h"
#include "autograd/ops/shapes.h"

namespace weft {
namespace {

absl::Status CheckIndices(const Value& value, std::span<const int32_t> indices) {
  for (const auto& [user, operand] : value.uses()) {
    if (user == nullptr) continue;
    if (user->op().view) WEFT_RETURN_IF_ERROR(CheckIndices(*user->result(), indices));
    const std::optional<IndexOperand>& index = user->op().index;
    if (!index || index->operand != operand) continue;
    const Value& indexed = *user->operand(index->indexed_operand);
    const int64_t axis = user->HasAttribute("axis") ? user->attr<int64_t>("axis") : index->axis;
    const int64_t limit = indexed.shape()[WrapAxis(axis, indexed.rank())];
    for (size_t i = 0; i < indices.size(); ++i) {
      if (indices[i] < limit && (indices[i] >= 0 || index->negative_is_ignored)) continue;
      return InvalidArgument("element ", i, " is ", indices[i], ", but ", user->Describe(),
                             " takes 0 to ", limit - 1);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ArrayRef::CheckFits(const Value& value) const {
  if (dtype == value.dtype() && size == NumElements(value.shape())) return absl::OkStatus();
  return InvalidArgument(value.name(), " is ", value.type().ToString(), ", but was given ", size,
                         " elements of ", DTypeName(dtype));
}

absl::Status CheckBatch(const Graph& graph, const Batch& batch) {
  for (const auto& [name, array] : batch) {
    const Value* input = graph.FindInput(name);
    if (input == nullptr || input->persistent() || IsReservedName(name)) {
      return InvalidArgument("the batch holds \"", name, "\", which is not an input of the graph");
    }
    WEFT_RETURN_IF_ERROR(array.CheckFits(*input));
    if (array.dtype != DType::kI32) continue;
    const std::span indices(static_cast<const int32_t*>(array.data), array.size);
    WEFT_RETURN_IF_ERROR(WithContext(CheckIndices(*input, indices), name));
  }
  return absl::OkStatus();
}

}  // namespace weft
