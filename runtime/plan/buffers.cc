#include "runtime/plan/buffers.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "autograd/base/status.h"
#include "autograd/ir/collectives.h"

namespace weft::runtime {
namespace {

// The lifetime of a buffer, in node positions. A view shares its operand's.
struct Lifetime {
  int64_t defined_at = -1;
  int64_t last_read = -1;  // The position at which its last reader starts.
  int64_t needed_until = -1;
  int64_t needed_by_others_until = -1;  // The same, ignoring the last reader.
  bool overwritten = false;

  void Read(int64_t start, int64_t finish) {
    last_read = start;
    needed_by_others_until = needed_until;
    needed_until = std::max(needed_until, finish);
  }

  // Whether the node at `position` is its last reader, reads it once, and so may overwrite it.
  bool DiesAt(int64_t position) const {
    return last_read == position && needed_by_others_until < position && !overwritten;
  }
};

class BufferAssigner {
 public:
  BufferAssigner(const GraphIndex& graph_index, int rank)
      : graph_(graph_index.graph()),
        nodes_(graph_index.NodesOf(rank)),
        rank_(rank),
        slots_(graph_.value_id_limit(), kNoSlot) {
    buffers_.locations.resize(graph_.value_id_limit());
    buffers_.end = std::ssize(graph_.nodes());
    for (const Value* input : graph_.inputs()) AddIfHeld(input);
    for (const auto& [node, position] : nodes_) {
      for (const Value* result : node->results()) AddIfHeld(result);
    }
  }

  absl::StatusOr<Buffers> Assign() && {
    WEFT_RETURN_IF_ERROR(FindLifetimes());
    for (const Value* input : graph_.inputs()) {
      if (Held(input)) LocationOf(input).input = input;
    }
    // Updates are placed first, so that no other result reuses a buffer that an update could.
    for (int i = 0; i < std::ssize(graph_.outputs()); ++i) {
      const Value* target = graph_.output_role(i).updates;
      if (target != nullptr && Held(target)) UpdateInPlace(target, Owner(graph_.outputs()[i]));
    }
    for (const Task& task : buffers_.tasks) {
      for (const Value* result : task.node->results()) {
        if (Held(result) && LocationOf(result).input == nullptr) PlaceInScratch(result);
      }
    }
    for (const Value* value : buffers_.held) LocationOf(value) = LocationOf(Owner(value));
    return std::move(buffers_);
  }

 private:
  static constexpr int32_t kNoSlot = -1;

  struct Slot {
    int64_t bytes;
    const Value* owner;
    Lifetime lifetime;
  };

  void AddIfHeld(const Value* value) {
    const int64_t bytes = BytesHeld(*value, rank_);
    if (bytes == kNotHeld) return;
    slots_[value->id()] = static_cast<int32_t>(held_.size());
    held_.push_back({bytes, value});
    buffers_.held.push_back(value);
  }

  bool Held(const Value* value) const { return slots_[value->id()] != kNoSlot; }
  Slot& SlotOf(const Value* value) { return Held(value) ? held_[slots_[value->id()]] : absent_; }
  int64_t Bytes(const Value* value) { return SlotOf(value).bytes; }
  const Value* Owner(const Value* value) { return Held(value) ? SlotOf(value).owner : value; }
  Lifetime& LifetimeOf(const Value* value) { return SlotOf(Owner(value)).lifetime; }
  Location& LocationOf(const Value* value) { return buffers_.locations[value->id()]; }

  // The position at which this rank waits for each collective. One that is missing is awaited at
  // the end.
  absl::flat_hash_map<const Node*, int64_t> FindWaits() const {
    absl::flat_hash_map<const Node*, int64_t> waits;
    // A send's `wait` node belongs to the receiver. The sender need not block there, and instead
    // waits when it next sends to the same rank. That does not apply to a parameter or state, whose
    // buffer must be free in time for its update. `Timeline::ListSpans` follows the same rule.
    std::map<int64_t, std::vector<const Node*>> arrived;
    const auto receiver = [](const Node& send) {
      return send.result()->LayoutOrReplicated().mesh.RankAt(0);
    };
    for (const auto& [node, position] : nodes_) {
      if (IsPointToPoint(*node) && Held(node->operand(0))) {
        for (const Node* sent : std::exchange(arrived[receiver(*node)], {})) waits[sent] = position;
      } else if (IsWait(*node)) {
        const Node& start = *AwaitedBy(*node);
        if (IsPointToPoint(start) && Held(start.operand(0)) && !start.operand(0)->persistent()) {
          arrived[receiver(start)].push_back(&start);
        } else {
          waits.try_emplace(&start, position);
        }
      }
    }
    return waits;
  }

  absl::Status FindLifetimes() {
    absl::flat_hash_map<const Node*, int64_t> waits = FindWaits();
    for (const auto& [node, start] : nodes_) {
      const int64_t finish =
          node->op().collective ? waits.try_emplace(node, buffers_.end).first->second : start;
      const absl::Status status = Visit({node, start, finish});
      if (!status.ok()) return WithContext(status, node->Describe());
    }
    for (const Value* output : graph_.outputs())
      LifetimeOf(output).Read(buffers_.end, buffers_.end);
    return absl::OkStatus();
  }

  absl::Status Visit(const Task& task) {
    const Node& node = *task.node;
    const auto held = [&](const Value* value) { return Held(value); };
    const bool sends = node.op().collective && Held(node.operand(0));
    if (!sends && std::ranges::none_of(node.results(), held)) return absl::OkStatus();
    if (!node.op().collective && !(std::ranges::all_of(node.operands(), held) &&
                                   std::ranges::all_of(node.results(), held))) {
      return InvalidArgument("rank ", rank_, " runs it but is off the mesh of one of its values");
    }
    if (node.op().view) {
      if (Bytes(node.result()) != Bytes(node.operand(0))) {
        return InvalidArgument("it is a view, but its layout changes the shard on rank ", rank_);
      }
      SlotOf(node.result()).owner = Owner(node.operand(0));
      return absl::OkStatus();
    }
    for (const Value* operand : node.operands()) LifetimeOf(operand).Read(task.start, task.finish);
    for (const Value* result : node.results()) {
      LifetimeOf(result) = {.defined_at = task.start, .needed_until = task.finish};
    }
    buffers_.tasks.push_back(task);
    return absl::OkStatus();
  }

  // The preferred operand buffer that `result` may overwrite, among those that are `wanted`.
  const Value* FindDonor(const Value* result, absl::FunctionRef<bool(const Value*)> wanted) {
    const Node& node = *result->producer();
    if (!node.op().overwrites) return nullptr;
    for (const int index : node.op().overwrites(node, result->index())) {
      const Value* donor = Owner(node.operand(index));
      if (Bytes(donor) == Bytes(result) &&
          LifetimeOf(donor).DiesAt(LifetimeOf(result).defined_at) && wanted(donor)) {
        return donor;
      }
    }
    return nullptr;
  }

  // Places `value`, the new value of `target`, in the memory of `target`. Then does the same for
  // the operand that `value` overwrites, and so on backwards, while the old contents are not
  // needed.
  void UpdateInPlace(const Value* target, const Value* value) {
    const auto is_target = [&](const Value* donor) { return donor == target; };
    const auto fits = [&](const Value* candidate) {
      if (LocationOf(candidate).input != nullptr) return false;
      return LifetimeOf(candidate).defined_at > LifetimeOf(target).needed_until ||
             FindDonor(candidate, is_target) != nullptr;
    };
    if (!fits(value)) return;
    while (true) {
      LocationOf(value).input = target;
      value = FindDonor(value, fits);
      if (value == nullptr) return;
      LifetimeOf(value).overwritten = true;
    }
  }

  void PlaceInScratch(const Value* result) {
    const Lifetime& lifetime = LifetimeOf(result);
    const auto in_scratch = [&](const Value* donor) { return LocationOf(donor).input == nullptr; };
    if (const Value* donor = FindDonor(result, in_scratch)) {
      LifetimeOf(donor).overwritten = true;
      LocationOf(result) = LocationOf(donor);
      buffers_.blocks[LocationOf(result).block].last = lifetime.needed_until;
      return;
    }
    LocationOf(result) = buffers_.AddBlock(Bytes(result), lifetime.defined_at,
                                           lifetime.needed_until, result->offloaded());
  }

  const Graph& graph_;
  absl::Span<const GraphIndex::Entry> nodes_;
  int rank_;
  std::vector<int32_t> slots_;  // By value id, into `held_`.
  std::vector<Slot> held_;
  Slot absent_ = {kNotHeld};  // Stands for any value that is on another rank.
  Buffers buffers_;
};

}  // namespace

Location Buffers::AddBlock(int64_t bytes, int64_t first, int64_t last, bool offloaded) {
  std::vector<Block>& space = offloaded ? offloaded_blocks : blocks;
  space.push_back({AlignInArena(bytes), first, last});
  return {.block = std::ssize(space) - 1, .offloaded = offloaded};
}

int64_t BytesHeld(const Value& value, int rank) {
  std::optional<Window> window = value.WindowOn(rank);
  if (!window) return kNotHeld;
  const Node* producer = value.producer();
  if (producer != nullptr && value.index() == 0 && value.rank() > 0 &&
      producer->HasAttribute("row_multiple")) {
    const int64_t multiple = std::clamp<int64_t>(producer->attr<int64_t>("row_multiple"), 1, 4096);
    window->shape.back() = CeilDiv(window->shape.back(), multiple) * multiple;
  }
  return window->size() * SizeOf(value.dtype());
}

absl::StatusOr<Buffers> AssignBuffers(const GraphIndex& graph_index, int rank) {
  return BufferAssigner(graph_index, rank).Assign();
}

}  // namespace weft::runtime
