// Facts about this machine and process.
#pragma once

#include <cstdint>

namespace weft::trainer {

// What can be used without swapping: the kernel's estimate, capped by the cgroup's limit.
int64_t AvailableMemoryBytes();

int64_t PeakResidentBytes();

// Of the whole machine, counting the hardware threads of one core once.
int PhysicalCores();

// Since the process was created, to a clock tick, so that loading it counts too.
double SecondsSinceLaunch();
// Makes processes that this one starts count from its launch, not their own.
void PassOnLaunchTime();

}  // namespace weft::trainer
