#include "runtime/plan/moves.h"

#include <memory>

#include "autograd/testing/meaning.h"
#include "gtest/gtest.h"

namespace weft::runtime {
namespace {

class AssembleTest : public ::testing::Test {
 protected:
  std::unique_ptr<Graph> graph_ = autograd::MustParse(R"(
      mesh [a=2]
      partitioned
      %x = input : f32[4,3]
      %y = assemble %x : f32[4,3]<a, _>
      output y = %y)");
  BoundNode bound_{*graph_->outputs()[0]->producer(), /*on_rank=*/1};
  // What a rank is given for a value whose mesh it is not on. It has one axis, not two.
  ShardType nothing_ = {Window::Whole({0}), DType::kF32};
};

TEST_F(AssembleTest, TakesTheRowsOfItsRank) {
  const Rearrangement work = RearrangementOf(bound_);
  EXPECT_FALSE(work.fill.has_value());
  ASSERT_EQ(work.moves.size(), 1U);
  EXPECT_EQ(NumElements(work.moves[0].shape), 6);
  EXPECT_EQ(work.moves[0].from.first, 6);
  EXPECT_EQ(work.moves[0].to.first, 0);
}

TEST_F(AssembleTest, DoesNothingOnARankThatHoldsNoResult) {
  bound_.results[0] = nothing_;
  const Rearrangement work = RearrangementOf(bound_);
  EXPECT_FALSE(work.fill.has_value());
  EXPECT_TRUE(work.moves.empty());
}

TEST_F(AssembleTest, GivesZerosOnARankThatHoldsNoOperand) {
  bound_.operands[0] = nothing_;
  const Rearrangement work = RearrangementOf(bound_);
  EXPECT_EQ(work.fill.value_or(1), 0.0);
  EXPECT_TRUE(work.moves.empty());
}

}  // namespace
}  // namespace weft::runtime
