#include "trainer/train/briefing.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "trainer/compiler/device.h"
#include "trainer/models/weights.h"

namespace weft {
namespace {

// Of the whole run, with the steps that it has taken already.
std::string EpochsOf(const RunRecord& run, int64_t batch, const Dataset& data) {
  const int64_t sequences = run.position - run.first_position + ((run.steps - run.step) * batch);
  const double epochs = static_cast<double>(sequences) / static_cast<double>(data.num_sequences());
  if (epochs < 0.995) return absl::StrFormat("%.2g%% of an epoch", 100 * epochs);
  const std::string count =
      epochs < 100 ? absl::StrFormat("%.3g", epochs) : absl::StrFormat("%.0f", epochs);
  return absl::StrCat(count, count == "1" ? " epoch" : " epochs");
}

std::string DropoutOf(const ModelConfig& model) {
  const auto [least, most] =
      std::minmax({model.embedding_dropout, model.attention_dropout, model.residual_dropout});
  if (least == most) return absl::StrCat("dropout ", most);
  return absl::StrCat("dropout ", model.attention_dropout, " on attention, ",
                      model.residual_dropout, " on blocks and ", model.embedding_dropout,
                      " on embeddings");
}

void PrintNotes(const Dataset& data, Overflow overflow, std::ostream& out) {
  for (const std::string& note : data.survey().Notes(overflow)) out << "  " << note << '\n';
}

}  // namespace

void Introduce(const RunConfig& config, const Job& job, const Dataset& data, const Dataset* valid,
               const Engine& engine, const Start& start, std::ostream& out) {
  const RunRecord& run = start.record;
  int64_t parameters = 0;
  for (const auto& [name, info] : job.model.weights) parameters += NumElements(info.stored_shape);
  out << "model: " << parameters << " parameters, "
      << (job.folder.has_weights() ? "from " : "random, shaped by ") << job.folder.path()
      << "\ndata: " << data.num_sequences() << " sequences of " << config.train.seq_len
      << " tokens\n";
  PrintNotes(data, config.data.overflow, out);
  if (valid != nullptr) {
    out << "validation: " << valid->num_sequences() << " sequences\n";
    PrintNotes(*valid, config.data.overflow, out);
  }
  out << "training: " << run.steps << " steps of " << config.train.batch << " sequences, "
      << EpochsOf(run, config.train.batch, data) << "; "
      << InfoOf(PrecisionOf(job.options, *job.options.mesh).compute).long_name << ", zero "
      << config.engine.zero << ", " << DropoutOf(job.folder.config())
      << "\nmesh: " << job.options.mesh->ToString() << ", " << BytesToString(engine.planned_bytes())
      << " a rank\ndevice: " << engine.device() << '\n';
  if (start.checkpoint && run.step > 0) out << "resuming from " << start.checkpoint->path() << '\n';
  if (start.checkpoint && run.step == 0) {
    out << "starting a new run from " << start.checkpoint->path()
        << (run.position > 0 ? ", at its place in the data\n" : ", at the beginning of the data\n");
  }
  if (const auto unused = job.folder.UnusedTensors(StoredTensors(job.model)); !unused.empty()) {
    out << "warning: config.json has no place for " << unused.size() << " stored tensors, such as "
        << absl::CHexEscape(unused[0]) << "; the trained model will lack them\n";
  }
  if (job.folder.has_weights() && !config.given.contains("optim.lr")) {
    out << "warning: the weights are pretrained, but the learning rate is the default, "
        << config.optim.lr << ", which suits training from scratch; for fine-tuning, set optim.lr "
        << "to about 1e-5 to 1e-4\n";
  }
}

}  // namespace weft
