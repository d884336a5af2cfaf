#include "trainer/models/program/labelled_feed.h"

#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

#include "autograd/base/status.h"
#include "trainer/models/decoder.h"
#include "trainer/models/language/token_feed.h"

namespace weft::trainer {
namespace {

class LabelledFeed : public TokenFeed {
 public:
  LabelledFeed(Dataset data, DatasetOptions options, int64_t batch, bool has_mask, BatchCheck check)
      : TokenFeed(std::move(data), std::move(options), batch),
        has_mask_(has_mask),
        check_(std::move(check)) {}

  absl::StatusOr<Batch> BatchAt(int64_t first, int64_t count) override {
    WEFT_ASSIGN_OR_RETURN(const Batch shifted, TokenFeed::BatchAt(first, count));
    const auto elements = [&](std::string_view name) {
      const ArrayRef& array = shifted.find(name)->second;
      return std::span(static_cast<const int32_t*>(array.data), array.size);
    };
    const std::span ids = elements(LanguageModel::kTokens);
    const std::span targets = elements(LanguageModel::kTargets);
    const int64_t length = options().seq_len;
    labels_.assign(ids.size(), kUnscoredTarget);
    mask_.assign(ids.size(), 1);
    for (int64_t row = 0; row < count; ++row) {
      const int64_t start = row * length;
      labels_[start] = data().FirstLabelAt(first + row).value_or(ids[start]);
      std::ranges::copy(targets.subspan(start, length - 1), labels_.begin() + start + 1);
      std::ranges::fill(
          std::span(mask_).subspan(start, length).subspan(data().LengthsAt(first + row)[0]), 0);
    }
    Batch batch = {{"input_ids", ids}, {"labels", labels_}};
    if (has_mask_) batch.emplace("attention_mask", mask_);
    WEFT_RETURN_IF_ERROR(check_(batch));
    return batch;
  }

  int64_t scored() const override { return ScoredLabels(labels_, options().seq_len); }

 private:
  bool has_mask_;
  BatchCheck check_;
  std::vector<int32_t> labels_;
  std::vector<int32_t> mask_;
};

}  // namespace

const ProgramArgument* TokenIdsOf(std::span<const ProgramArgument> arguments) {
  const auto ids = std::ranges::find(arguments, "input_ids", &ProgramArgument::name);
  const auto is_like_ids = [&](const ProgramArgument& each) {
    return (each.name == "input_ids" || each.name == "labels" || each.name == "attention_mask") &&
           each.type == ids->type;
  };
  const bool takes_tokens = ids != arguments.end() && ids->type.rank() == 2 &&
                            ids->type.dtype == DType::kI32 &&
                            std::ranges::all_of(arguments, is_like_ids) &&
                            std::ranges::count(arguments, "labels", &ProgramArgument::name) == 1;
  return takes_tokens ? &*ids : nullptr;
}

int64_t ScoredLabels(std::span<const int32_t> labels, int64_t length) {
  int64_t scored = 0;
  for (int64_t i = 0; i < std::ssize(labels); ++i)
    scored += i % length > 0 && labels[i] >= 0 ? 1 : 0;
  return scored;
}

absl::StatusOr<std::unique_ptr<Feed>> OpenLabelledFeed(std::span<const ProgramArgument> arguments,
                                                       DatasetOptions options, DataSplit split,
                                                       BatchCheck check) {
  const ProgramArgument& ids = *TokenIdsOf(arguments);
  options.seq_len = ids.type.shape[1];
  options.vocab_size = ids.index_limit.value_or(std::numeric_limits<int32_t>::max());
  if (options.tokenizer_folder.empty() && options.vocab_size > kLargestByteVocabulary) {
    options.takes_bytes =
        InvalidArgument("text needs a tokenizer.json, beside the program or in model.weights");
  }
  WEFT_ASSIGN_OR_RETURN(Dataset data, Dataset::Open(options));
  return TokenFeed::IfItScores(
      std::make_unique<LabelledFeed>(std::move(data), std::move(options), ids.type.shape[0],
                                     arguments.size() == 3, std::move(check)),
      split);
}

}  // namespace weft::trainer
