#include "runtime/fusion/tape_builder.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace weft::runtime {
namespace {

constexpr int kNone = TapeInstruction::kNone;

// Keeps the instructions that a store depends on.
void RemoveUnused(std::vector<TapeInstruction>& instructions) {
  std::vector<bool> used(instructions.size());
  for (size_t i = instructions.size(); i-- > 0;) {
    used[i] = used[i] || instructions[i].stores();
    for (const int operand : instructions[i].operands) {
      if (used[i] && operand != kNone) used[operand] = true;
    }
  }
  std::vector<int> renumbered(instructions.size());
  std::vector<TapeInstruction> kept;
  for (size_t i = 0; i < instructions.size(); ++i) {
    if (!used[i]) continue;
    renumbered[i] = static_cast<int>(kept.size());
    for (int& operand : kept.emplace_back(std::move(instructions[i])).operands) {
      if (operand != kNone) operand = renumbered[operand];
    }
  }
  instructions = std::move(kept);
}

}  // namespace

int TapeBuilder::Float(float value) { return Int(std::bit_cast<int32_t>(value)); }

int TapeBuilder::Int(int32_t value) {
  return Add(
      {.op = TapeOp::kConstant, .same_for_all_rows = true, .bits = static_cast<uint32_t>(value)});
}

int TapeBuilder::Load(TapeOp op, const TapeAccess& access, int64_t width) {
  return Add({.op = op,
              .width = width,
              .same_for_all_rows = access.mapping == RowMapping::kFirst,
              .access = access});
}

int TapeBuilder::Map(TapeOp op, int a, int b, int c) {
  if (op == TapeOp::kRoundToBF16 && HoldsBF16(a)) return a;
  if (op == TapeOp::kSelect && (*this)[a].op == TapeOp::kConstant)
    return (*this)[a].bits != 0 ? b : c;
  TapeInstruction instruction = {.op = op, .operands = {a, b, c}, .same_for_all_rows = true};
  for (const int operand : instruction.operands) {
    if (operand == kNone) continue;
    instruction.width = std::max(instruction.width, (*this)[operand].result_width());
    instruction.same_for_all_rows &= (*this)[operand].same_for_all_rows;
  }
  return Add(instruction);
}

int TapeBuilder::Reduce(TapeOp op, int operand, int64_t width) {
  return Add({.op = op,
              .operands = {operand, kNone, kNone},
              .width = width,
              .same_for_all_rows = (*this)[operand].same_for_all_rows});
}

void TapeBuilder::Store(TapeOp op, const TapeAccess& access, int operand, int64_t width) {
  const bool rounds = op == TapeOp::kStore && access.dtype == DType::kBF16;
  if (rounds && (*this)[operand].op == TapeOp::kRoundToBF16) operand = (*this)[operand].operands[0];
  stores_.push_back(
      {.op = op, .operands = {operand, kNone, kNone}, .width = width, .access = access});
}

Tape TapeBuilder::Finish() && {
  std::ranges::move(stores_, std::back_inserter(tape_.instructions));
  RemoveUnused(tape_.instructions);
  for (const TapeInstruction& instruction : tape_.instructions)
    tape_.width = std::max(tape_.width, instruction.width);
  tape_.splits_columns = std::ranges::all_of(tape_.instructions, [&](const TapeInstruction& i) {
    // An access to only some of a row's columns rules this out. Such a slice may be broadcast over
    // its own tensor, and one column then depends on another.
    const bool whole_rows = (i.op != TapeOp::kLoad && !i.stores()) || i.access.pitch == i.width;
    return !i.reduces() && whole_rows && (i.width == tape_.width || (i.width == 1 && !i.stores()));
  });
  return std::move(tape_);
}

int TapeBuilder::Add(const TapeInstruction& instruction) {
  const TapeAccess& access = instruction.access;
  const auto [entry, added] =
      known_.try_emplace({instruction.op, instruction.operands, instruction.width, instruction.bits,
                          access.tensor, access.first_column, access.row_strides},
                         static_cast<int>(tape_.instructions.size()));
  if (added) tape_.instructions.push_back(instruction);
  return entry->second;
}

// Whether rounding the result would change nothing.
bool TapeBuilder::HoldsBF16(int number) const {
  const TapeInstruction& instruction = (*this)[number];
  switch (instruction.op) {
    case TapeOp::kConstant:
      return (instruction.bits & 0xffff) == 0;
    case TapeOp::kLoad:
      return instruction.access.dtype == DType::kBF16;
    case TapeOp::kNeg:
    case TapeOp::kAbs:
      return HoldsBF16(instruction.operands[0]);
    default:
      return instruction.op == TapeOp::kRoundToBF16;
  }
}

}  // namespace weft::runtime
