// What a node costs. Passes ask this; only the caller knows the machine.
#pragma once

#include <cstdint>

#include "autograd/ir/graph.h"

namespace weft {

// These count the largest shard, so that all ranks decide alike.
double Flops(const Node& node);
int64_t BytesAccessed(const Node& node);
// What one rank sends in a collective that runs as a ring; 0 for other nodes.
int64_t BytesSent(const Node& node);

// Transfers of one rank wait for each other only if they need the same kind of link.
enum class LinkKind : uint8_t { kWithinHost, kBetweenHosts, kOffload };

struct TransferCost {
  LinkKind link = LinkKind::kWithinHost;
  double latency_s = 0;
  double busy_s = 0;      // How long the transfer occupies the link.
  double compute_s = 0;   // How much of those two it takes from any op that runs meanwhile.
  double emulated_s = 0;  // Spent afterwards on an emulated slow link.

  double total() const { return latency_s + busy_s + emulated_s; }
};

class CostModel {
 public:
  virtual ~CostModel() = default;

  virtual double Seconds(const Node& node) const = 0;
  // The parts of a collective's `Seconds`. By default it occupies one link for all of that time.
  virtual TransferCost CostOf(const Node& collective) const {
    return {.busy_s = Seconds(collective)};
  }
  // To move this much to another rank.
  virtual double SendSeconds(int64_t bytes) const = 0;
  // To copy this much out of the device's memory, or back.
  virtual double OffloadSeconds(int64_t bytes) const { return SendSeconds(bytes); }
  // Scratch memory that the node needs while it runs, beyond its operands and results.
  virtual int64_t WorkspaceBytes(const Node& node) const = 0;
};

// A node takes as long as its arithmetic or its memory traffic, whichever is slower.
class RooflineCostModel : public CostModel {
 public:
  struct Rates {
    double flops_per_s;
    double memory_bytes_per_s;
    double link_bytes_per_s;
    double link_latency_s;
  };

  explicit RooflineCostModel(const Rates& rates) : rates_(rates) {}

  double Seconds(const Node& node) const override;
  double SendSeconds(int64_t bytes) const override;
  int64_t WorkspaceBytes(const Node&) const override { return 0; }

 private:
  Rates rates_;
};

}  // namespace weft
