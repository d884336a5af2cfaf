// The tensors of a program as PyTorch sees them: views of storages that can be written.
//
//   y = x[:, 0]        y is a view of x's storage
//   y.add_(1)          the storage becomes slice_scatter(x, select(x) + 1)
//   z = x.sum()        x is read again, from the storage's new value
#pragma once

#include <cstdint>
#include <memory>

#include "autograd/ir/builder.h"
#include "trainer/importer/aten/views.h"

namespace weft::trainer {

class ProgramTensor {
 public:
  // One with a storage of its own.
  explicit ProgramTensor(Value* value) : value_(value) {}
  // A view of `base`, whose present value is `value`.
  ProgramTensor(std::shared_ptr<ProgramTensor> base, View view, Value* value);

  // Its value after all writes so far.
  Tensor Read(Builder& builder);
  void Write(Tensor value);

  // How many views lie between it and its storage.
  int depth() const { return depth_; }

 private:
  int64_t StorageVersion() const { return storage_ == nullptr ? version_ : storage_->version_; }

  std::shared_ptr<ProgramTensor> base_;
  View view_;
  const ProgramTensor* storage_ = nullptr;  // The last in the chain of bases, if this is a view.
  int depth_ = 0;
  Value* value_;
  int64_t version_ = 0;  // The writes to the storage that `value_` reflects.
};

}  // namespace weft::trainer
