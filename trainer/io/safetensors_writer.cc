#include <algorithm>
#include <cmath>
#include <set>

#include "autograd/base/status.h"
#include "trainer/io/safetensors.h"
#include "trainer/io/safetensors_header.h"

namespace weft::trainer {

int64_t NamedShape::bytes() const {
  return NumElements(shape) * *SafetensorsElementBytes(HeaderNameOf(type));
}

absl::StatusOr<SafetensorsWriter> SafetensorsWriter::Create(const std::string& path,
                                                            std::span<const NamedShape> tensors) {
  // Older versions of `transformers` insist on this metadata.
  Json::Object entries = {{std::string(kSafetensorsMetadataKey), Json::Object{{"format", "pt"}}}};
  std::set<std::string_view> names = {kSafetensorsMetadataKey};
  int64_t end = 0;
  for (const NamedShape& tensor : tensors) {
    const auto& [name, shape, type] = tensor;
    if (!names.insert(name).second) return InvalidArgument(path, ": ", name, " is given twice");
    const int64_t begin = std::exchange(end, end + tensor.bytes());
    entries.emplace_back(name, SafetensorsEntry(HeaderNameOf(type), shape, begin, end));
  }
  WEFT_ASSIGN_OR_RETURN(AtomicFile file, AtomicFile::Create(path));
  WEFT_RETURN_IF_ERROR(file.Append(SafetensorsHeader(std::move(entries))));
  return SafetensorsWriter(std::move(file), tensors);
}

absl::Status SafetensorsWriter::Append(std::span<const float> values) {
  if (written_ == tensors_.size()) {
    return InvalidArgument(file_.path(), ": all ", written_, " tensors are already written");
  }
  const auto& [name, shape, type] = tensors_[written_];
  const int64_t total = values_written_ + std::ssize(values);
  if (total > NumElements(shape)) {
    return InvalidArgument(file_.path(), ": tensor ", name, " has shape ", ShapeToString(shape),
                           ", but got ", total, " values");
  }
  std::span<const std::byte> bytes = std::as_bytes(values);
  std::vector<uint16_t> halves;
  std::vector<int64_t> integers;
  std::vector<uint8_t> truths;
  if (type == StoredType::kInt64) {
    integers.assign(values.begin(), values.end());
    bytes = std::as_bytes(std::span(integers));
  } else if (type == StoredType::kBool) {
    truths.assign(values.begin(), values.end());
    bytes = std::as_bytes(std::span(truths));
  } else if (type != StoredType::kFloat32) {
    halves.resize(values.size());
    std::ranges::transform(values, halves.begin(),
                           type == StoredType::kFloat16 ? FloatToF16 : FloatToBF16);
    bytes = std::as_bytes(std::span(halves));
  }
  for (size_t i = 0; type == StoredType::kFloat16 && i < values.size(); ++i) {
    if (std::isfinite(values[i]) && std::isinf(F16ToFloat(halves[i]))) {
      return InvalidArgument("tensor ", name, " holds ", values[i],
                             ", which is too large for float16; use bfloat16");
    }
  }
  WEFT_RETURN_IF_ERROR(file_.Append({reinterpret_cast<const char*>(bytes.data()), bytes.size()}));
  values_written_ = total < NumElements(shape) ? total : 0;
  if (total == NumElements(shape)) ++written_;
  return absl::OkStatus();
}

absl::Status SafetensorsWriter::Commit() {
  if (written_ < tensors_.size()) {
    return InvalidArgument(file_.path(), ": tensor ", tensors_[written_].name, " is not written");
  }
  return file_.Commit();
}

}  // namespace weft::trainer
