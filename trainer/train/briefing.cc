#include "trainer/train/briefing.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "trainer/models/weights.h"

namespace weft {
namespace {

// The bytes, and room for special tokens and padding.
constexpr int64_t kLargestByteVocabulary = 512;

bool IsTokenFile(const std::string& path) {
  return path.ends_with(".bin") || path.ends_with(".idx");
}

// AdamW has one count of updates, by which new moments are then corrected too little.
bool HasOnlySomeMoments(const Job& job, const Checkpoint& checkpoint) {
  bool some = false;
  bool all = true;
  for (const Value* input : job.model.graph->inputs()) {
    if (input->kind() != ValueKind::kParameter || job.options.training->frozen(*input)) continue;
    const bool stored = checkpoint.manifest().tensors.contains(input->name() + ".adam_mean");
    some = some || stored;
    all = all && stored;
  }
  return some && !all;
}

}  // namespace

void Introduce(const RunConfig& config, const Job& job, const Dataset& data, const Engine& engine,
               const Start& start, std::ostream& out) {
  int64_t parameters = 0;
  for (const auto& [name, info] : job.model.weights) parameters += NumElements(info.stored_shape);
  out << "model: " << parameters << " parameters, "
      << (job.folder.has_weights() ? "from " : "random, shaped by ") << job.folder.path()
      << "\ndata: " << data.num_sequences() << " sequences of " << config.train.seq_len
      << " tokens\nmesh: " << job.options.mesh->ToString() << ", "
      << BytesToString(engine.planned_bytes()) << " a rank\ndevice: " << engine.device() << '\n';
  if (start.checkpoint) {
    out << (start.record.step > 0 ? "resuming from " : "starting a new run from ")
        << start.checkpoint->path() << '\n';
  }
  if (start.checkpoint && config.optim.name == RunConfig::Optim::Name::kAdamW &&
      HasOnlySomeMoments(job, *start.checkpoint)) {
    out << "warning: weights that were frozen get new moments but the run's count of updates, so "
           "their first updates may be several times the rate; consider optim.warmup_steps\n";
  }
  if (job.folder.has_weights() && !job.folder.has_tokenizer() &&
      job.folder.config().vocab_size > kLargestByteVocabulary &&
      !std::ranges::all_of(data.files(), IsTokenFile)) {
    out << "warning: " << job.folder.path() << " has weights for " << job.folder.config().vocab_size
        << " tokens but no tokenizer.json, so any text is read as bytes; copy the model's "
           "tokenizer "
           "files there\n";
  }
  if (const auto unused = job.folder.UnusedTensors(StoredTensors(job.model)); !unused.empty()) {
    out << "warning: config.json has no place for " << unused.size() << " stored tensors, such as "
        << absl::CHexEscape(unused[0]) << "; the trained model will lack them\n";
  }
  if (data.num_long_rows() > 0) {
    out << "warning: " << data.num_long_rows() << " rows longer than train.seq_len were "
        << (config.data.overflow == Overflow::kDrop ? "dropped\n" : "truncated\n");
  }
  if (job.folder.has_weights() && !config.given.contains("optim.lr")) {
    out << "warning: the weights are pretrained, but the learning rate is the default, "
        << config.optim.lr << ", which suits training from scratch; for fine-tuning, set optim.lr "
        << "to about 1e-5 to 1e-4\n";
  }
}

}  // namespace weft
