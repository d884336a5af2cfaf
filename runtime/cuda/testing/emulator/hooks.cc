#include "runtime/cuda/testing/emulator/hooks.h"

#include <algorithm>

#include "runtime/cuda/testing/emulator/machine.h"

namespace weft::runtime::cuda::emulator {
namespace {

template <typename Body>
auto Locked(Body body) {
  const std::lock_guard lock(Machine::Get().mutex);
  return body(Machine::Get());
}

}  // namespace

bool Hooks::ReachBarrier(Site site) {
  const std::string name = site.ToString();
  if (std::ranges::count(barrier_sites, name) == 0) barrier_sites.push_back(name);
  return !skipped_barrier.empty() && name.ends_with(skipped_barrier);
}

bool Hooks::ReachEventWait(int device) {
  bool drop = false;
  for (const int counter : {device, -1}) {
    const int64_t index = event_waits[counter]++;
    drop |= dropped_waits.contains(counter) && dropped_waits[counter] == index;
  }
  return drop;
}

void SetSeed(uint64_t seed) {
  Locked([&](Machine& machine) { machine.random.seed(seed); });
}

std::vector<std::string> BarrierSites() {
  return Locked([](Machine& machine) { return machine.hooks.barrier_sites; });
}

void SkipBarrier(std::string_view site) {
  Locked([&](Machine& machine) { machine.hooks.skipped_barrier = site; });
}

int64_t EventWaits(int device) {
  return Locked([&](Machine& machine) { return machine.hooks.event_waits[device]; });
}

void DropEventWait(int64_t index, int device) {
  Locked([&](Machine& machine) { machine.hooks.dropped_waits[device] = index; });
}

int64_t DeviceSynchronizations(int device) {
  return Locked([&](Machine& machine) { return machine.hooks.device_synchronizations[device]; });
}

void ResetHooks() {
  Locked([](Machine& machine) { machine.hooks = {}; });
}

std::string LastComplaint() {
  return Locked([](Machine& machine) { return machine.complaint; });
}

}  // namespace weft::runtime::cuda::emulator
