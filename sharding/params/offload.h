// Keeps state outside the device's memory between its uses. With the optimizer's moment %m
// offloaded:
//
//   %new_m = update %m, %g     ->     %here = wait (reload %m)
//                                     %updated = update %here, %g
//                                     %new_m = wait (offload %updated)
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "autograd/ir/builder.h"
#include "autograd/passes/pass.h"

namespace weft {

struct Offload {
  bool optimizer = false;
  bool parameters = false;
  bool activations = false;  // `place-transfers` does these.

  bool any() const { return optimizer || parameters || activations; }
};

// A kind is the name of a field.
absl::StatusOr<Offload> OffloadOf(const std::vector<std::string>& kinds);
std::vector<std::string> KindsOf(const Offload& offload);

// "divide-updates": gives each run of parameters of about `bytes` an update of its own, so that
// only a little offloaded state has to be in memory at once. Runs before completion.
Pass DivideUpdatesPass(int64_t bytes);

// "offload-state": reloads state before its readers, and offloads it after its update.
Pass OffloadStatePass(const Offload& offload);

// Adds an "offload" or a "reload" of `value`, and its wait, where the builder stands.
Value* AddLocalCopy(Builder& builder, std::string_view op, Value* value);

}  // namespace weft
