#include "trainer/models/program/tensor_feed.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>
#include <string>
#include <utility>

#include "absl/strings/str_join.h"
#include "autograd/base/status.h"
#include "trainer/data/digest.h"
#include "trainer/data/file_groups.h"
#include "trainer/data/hold_out.h"
#include "trainer/data/mixture.h"
#include "trainer/models/program/labelled_feed.h"
#include "trainer/models/program/stored_tensor.h"

namespace weft::trainer {
namespace {

// One tensor for each argument, in the arguments' order.
using ExampleFile = std::vector<AnyStoredTensor>;

absl::StatusOr<ExampleFile> OpenExampleFile(const std::string& path,
                                            std::span<const ProgramArgument> arguments) {
  WEFT_ASSIGN_OR_RETURN(const SafetensorsReader reader, SafetensorsReader::Open(path));
  std::vector<std::string> lacking;
  for (const ProgramArgument& argument : arguments) {
    if (!reader.Contains(argument.name)) lacking.push_back(argument.name);
  }
  if (!lacking.empty()) {
    const std::vector<std::string> names = reader.Names();
    return InvalidArgument(path, ": has no tensor for the program's argument ",
                           absl::StrJoin(lacking, " or "), "; it has ",
                           Json(Json::Array(names.begin(), names.end())).Brief());
  }
  ExampleFile tensors;
  for (const ProgramArgument& argument : arguments) {
    WEFT_ASSIGN_OR_RETURN(AnyStoredTensor tensor, AnyStoredTensor::In(reader, argument.name));
    Shape wanted = argument.type.shape;
    wanted[0] = tensor.shape().empty() ? 0 : (tensors.empty() ? tensor : tensors[0]).shape()[0];
    // Pixels of 0 to 255 are not what a model of floats expects, so integers are not converted.
    if (tensor.shape() != wanted || IsFloat(tensor.dtype()) != IsFloat(argument.type.dtype)) {
      return InvalidArgument(path, ": ", argument.name, " is ", tensor.Describe(), ", but for ",
                             wanted[0], " examples the program takes ",
                             TensorType{argument.type.dtype, wanted}.ToString());
    }
    tensors.push_back(std::move(tensor));
  }
  return tensors;
}

// The files of one entry of the data, end to end.
struct ExampleSet {
  std::vector<ExampleFile> files;
  std::vector<int64_t> starts = {0};  // Of each file, and then the end.
  EvenShare share = {0, 0, false};
};

// One argument's part of a batch. Only the member for its type is used.
struct ArgumentBuffer {
  std::vector<float> floats;
  std::vector<int32_t> integers;
  std::unique_ptr<bool[]> truths;  // NOLINT(modernize-avoid-c-arrays): vector<bool> has no array.
};

class TensorFeed : public Feed {
 public:
  TensorFeed(std::vector<ProgramArgument> arguments, std::optional<uint64_t> seed, BatchCheck check)
      : arguments_(std::move(arguments)),
        seed_(seed),
        check_(std::move(check)),
        buffers_(arguments_.size()) {}

  absl::Status Open(const DatasetOptions& options) {
    WEFT_ASSIGN_OR_RETURN(const std::vector<FileGroup> groups, FindFileGroups(options, survey_));
    std::vector<double> weights;
    for (const FileGroup& group : groups) {
      ExampleSet& set = sets_.emplace_back();
      for (const DataFile& file : group.files) {
        WEFT_ASSIGN_OR_RETURN(set.files.emplace_back(), OpenExampleFile(file.path, arguments_));
        set.starts.push_back(set.starts.back() + set.files.back()[0].shape()[0]);
      }
      if (set.starts.back() == 0) return InvalidArgument(group.name, ": has no examples");
      set.share = {set.starts.back(), options.valid_fraction, options.reads_held_out};
      if (!options.reads_held_out) survey_.held_out_rows += set.starts.back() - set.share.size();
      size_ += set.share.size();
      weights.push_back(group.weight);
    }
    if (size_ == 0)
      return InvalidArgument("data.valid_fraction holds out nothing, since the data is so small");
    // Validation reads each held-out example once, whatever the weights.
    if (!options.reads_held_out) mixture_ = Mixture(weights);
    return TakeFingerprint();
  }

  int64_t size() const override { return size_; }
  std::string fingerprint() const override { return fingerprint_; }
  const DataSurvey& survey() const override { return survey_; }
  int64_t scored() const override { return scored_; }

  absl::Status Check(int64_t first, int64_t count) const override {
    std::vector<double> values;
    for (size_t argument = 0; argument < arguments_.size(); ++argument) {
      if (IsFloat(arguments_[argument].type.dtype)) continue;
      for (int64_t i = 0; i < std::min(count, size_); ++i)
        WEFT_RETURN_IF_ERROR(ReadIntegers(ExampleAt(first + i), argument, values));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Batch> BatchAt(int64_t first, int64_t count) override {
    const int64_t rows = arguments_[0].type.shape[0];
    if (count < 1 || count > rows)
      return InvalidArgument("a batch of ", rows, " cannot hold ", count, " examples");
    scored_ = count;
    Batch batch;
    for (size_t argument = 0; argument < arguments_.size(); ++argument) {
      const auto& [name, type, limit, may_be_negative] = arguments_[argument];
      const int64_t each = arguments_[argument].ElementsInExample();
      auto& [floats, integers, truths] = buffers_[argument];
      floats.resize(IsFloat(type.dtype) ? rows * each : 0);
      integers.clear();
      std::vector<double> values;
      for (int64_t row = 0; row < rows; ++row) {
        const Example example = ExampleAt(first + (row % count));
        WEFT_RETURN_IF_ERROR(IsFloat(type.dtype) ? (*example.file)[argument].Read(
                                                       example.row * each,
                                                       std::span(floats).subspan(row * each, each))
                                                 : ReadIntegers(example, argument, values));
        integers.insert(integers.end(), values.begin(), values.end());
      }
      if (name == "labels" && TokenIdsOf(arguments_) != nullptr) {
        std::fill(integers.begin() + (count * each), integers.end(), kUnscoredTarget);
        scored_ = ScoredLabels(integers, each);
      }
      if (type.dtype == DType::kBool) {
        truths = std::make_unique<bool[]>(integers.size());  // NOLINT(modernize-avoid-c-arrays)
        std::ranges::copy(integers, truths.get());
        batch.emplace(name, std::span<const bool>(truths.get(), integers.size()));
      } else {
        batch.emplace(name, IsFloat(type.dtype) ? ArrayRef(floats) : ArrayRef(integers));
      }
    }
    WEFT_RETURN_IF_ERROR(check_(batch));
    return batch;
  }

 private:
  struct Example {
    const ExampleFile* file;
    int64_t row;
  };

  static Example ExampleOf(const ExampleSet& set, int64_t index) {
    const size_t file = std::ranges::upper_bound(set.starts, index) - set.starts.begin() - 1;
    return {&set.files[file], index - set.starts[file]};
  }

  Example ExampleAt(int64_t position) const {
    size_t set = 0;
    int64_t index = position % size_;
    if (mixture_) {
      const Mixture::Draw draw = mixture_->At(position);
      set = draw.component;
      index = draw.Item(sets_[set].share.size(), seed_);
    }
    while (index >= sets_[set].share.size()) index -= sets_[set++].share.size();
    return ExampleOf(sets_[set], sets_[set].share.IndexInList(index));
  }

  absl::Status ReadIntegers(const Example& example, size_t argument,
                            std::vector<double>& values) const {
    const ProgramArgument& wanted = arguments_[argument];
    const AnyStoredTensor& tensor = (*example.file)[argument];
    values.resize(wanted.ElementsInExample());
    WEFT_RETURN_IF_ERROR(tensor.Read(example.row * std::ssize(values), std::span(values)));
    const int64_t end = wanted.index_limit.value_or(int64_t{1} << 31);
    const int64_t least = wanted.may_be_negative ? -(int64_t{1} << 31) : 0;
    for (const double value : values) {
      if (value >= static_cast<double>(least) && value < static_cast<double>(end)) continue;
      return InvalidArgument(tensor.file(), ": example ", example.row, " has ", std::llround(value),
                             " in ", wanted.name,
                             wanted.index_limit
                                 ? absl::StrCat(", but the program takes 0 to ", end - 1)
                                 : ", but Weft's integers have 32 bits");
    }
    return absl::OkStatus();
  }

  // Hashes the data, reading only the starts of some examples if the set is large. Checkpoints
  // store the result.
  absl::Status TakeFingerprint() {
    constexpr int64_t kSampledExamples = 2048;
    constexpr int64_t kSampledElements = 4096;
    Digest digest;
    for (size_t number = 0; number < sets_.size(); ++number) {
      const ExampleSet& set = sets_[number];
      const int64_t all = set.starts.back();
      digest.Add(all);
      digest.Add(set.share.Fingerprint());
      if (mixture_) digest.Add(mixture_->PartsOf(number));
      for (int64_t index = 0; index < all; index += CeilDiv(all, kSampledExamples)) {
        const Example example = ExampleOf(set, index);
        for (size_t argument = 0; argument < arguments_.size(); ++argument) {
          const int64_t each = arguments_[argument].ElementsInExample();
          std::vector<double> values(std::min(each, kSampledElements));
          WEFT_RETURN_IF_ERROR(
              (*example.file)[argument].Read(example.row * each, std::span(values)));
          for (const double value : values) digest.Add(std::bit_cast<uint64_t>(value));
        }
      }
    }
    fingerprint_ = absl::StrCat(absl::Hex(digest.value(), absl::kZeroPad16));
    return absl::OkStatus();
  }

  std::vector<ProgramArgument> arguments_;
  std::optional<uint64_t> seed_;  // Absent: not shuffled.
  BatchCheck check_;
  std::vector<ExampleSet> sets_;
  std::optional<Mixture> mixture_;  // Absent: the sets are read one after another.
  int64_t size_ = 0;
  std::string fingerprint_;
  DataSurvey survey_;
  std::vector<ArgumentBuffer> buffers_;
  int64_t scored_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Feed>> OpenTensorFeed(std::vector<ProgramArgument> arguments,
                                                     DatasetOptions options, BatchCheck check) {
  options.format.kind = DataKind::kTokens;  // So that no file is searched for text.
  auto feed = std::make_unique<TensorFeed>(
      std::move(arguments), options.shuffle ? std::optional(options.seed) : std::nullopt,
      std::move(check));
  WEFT_RETURN_IF_ERROR(feed->Open(options));
  return feed;
}

}  // namespace weft::trainer
