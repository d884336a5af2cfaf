#include "trainer/importer/aliases.h"

#include <utility>

#include "autograd/base/status.h"

namespace weft::trainer {

ProgramTensor::ProgramTensor(std::shared_ptr<ProgramTensor> base, View view, Value* value)
    : base_(std::move(base)),
      view_(std::move(view)),
      storage_(base_->storage_ != nullptr ? base_->storage_ : base_.get()),
      depth_(base_->depth_ + 1),
      value_(value),
      version_(storage_->version_) {}

Tensor ProgramTensor::Read(Builder& builder) {
  if (version_ == StorageVersion()) return builder.Wrap(value_);
  const Tensor fresh = view_.read(base_->Read(builder));
  if (builder.status().ok()) {
    value_ = fresh.value();
    version_ = StorageVersion();
  }
  return fresh;
}

void ProgramTensor::Write(Tensor value) {
  Builder& builder = value.builder();
  if (base_ != nullptr && !view_.write)
    builder.Fail(InvalidArgument("in place, on a view whose elements may overlap"));
  if (value.type() != value_->type()) builder.Fail(InvalidArgument("in place, with another shape"));
  if (!builder.status().ok()) return;
  if (base_ != nullptr) return base_->Write(view_.write(base_->Read(builder), value));
  value_ = value.value();
  ++version_;
}

}  // namespace weft::trainer
