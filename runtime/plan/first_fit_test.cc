#include "runtime/plan/first_fit.h"

#include <algorithm>
#include <cstdint>
#include <random>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace weft::runtime {
namespace {

TEST(FirstFit, FillsHoles) {
  const Packing packing = PackFirstFit({{8, 0, 1}, {6, 1, 4}, {3, 2, 3}, {5, 3, 4}}, /*end=*/4);
  EXPECT_THAT(packing.offsets, ::testing::ElementsAre(0, 8, 5, 0));
  EXPECT_EQ(packing.bytes, 14);
}

TEST(FirstFit, BlocksThatAreInUseAtOnceDoNotOverlap) {
  std::mt19937 random(1);
  for (const int64_t end : {0, 1, 7, 8, 63, 200}) {
    std::uniform_int_distribution<int64_t> position(0, end);
    std::vector<Block> blocks(200);
    for (Block& block : blocks) {
      const int64_t first = position(random);
      const int64_t length = position(random) >> (random() % 6);
      block = {1 + static_cast<int64_t>(random() % 40), first, std::min(first + length, end)};
    }
    const Packing packing = PackFirstFit(blocks, end);
    for (size_t i = 0; i < blocks.size(); ++i) {
      ASSERT_LE(packing.offsets[i] + blocks[i].bytes, packing.bytes);
      for (size_t j = 0; j < i; ++j) {
        ASSERT_TRUE(blocks[i].last < blocks[j].first || blocks[j].last < blocks[i].first ||
                    packing.offsets[i] + blocks[i].bytes <= packing.offsets[j] ||
                    packing.offsets[j] + blocks[j].bytes <= packing.offsets[i]);
      }
    }
  }
}

}  // namespace
}  // namespace weft::runtime
