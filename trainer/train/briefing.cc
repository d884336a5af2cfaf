#include "trainer/train/briefing.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "trainer/compiler/device.h"

namespace weft {
namespace {

// The epochs of the whole run, including the steps that it has taken already.
std::string EpochsOf(const RunRecord& run, int64_t batch, const Feed& data) {
  const int64_t sequences = run.position - run.first_position + ((run.steps - run.step) * batch);
  const double epochs = static_cast<double>(sequences) / static_cast<double>(data.size());
  if (epochs < 0.995) return absl::StrFormat("%.2g%% of an epoch", 100 * epochs);
  const std::string count =
      epochs < 100 ? absl::StrFormat("%.3g", epochs) : absl::StrFormat("%.0f", epochs);
  return absl::StrCat(count, count == "1" ? " epoch" : " epochs");
}

void PrintNotes(const Feed& data, Overflow overflow, std::ostream& out) {
  for (const std::string& note : data.survey().Notes(overflow)) out << "  " << note << '\n';
}

}  // namespace

void Introduce(const RunConfig& config, const Job& job, const Feed& data, const Feed* valid,
               const Engine& engine, const Start& start, std::ostream& out) {
  const RunRecord& run = start.record;
  int64_t parameters = 0;
  for (const auto& [name, info] : job.model.weights) parameters += NumElements(info.stored_shape);
  out << "model: " << parameters << " parameters, "
      << (job.task->has_weights() ? "from " : "random, shaped by ") << job.task->path()
      << "\ndata: " << data.size() << " sequences of " << job.task->shape().tokens << " tokens\n";
  PrintNotes(data, config.data.overflow, out);
  if (valid != nullptr) {
    out << "validation: " << valid->size() << " sequences\n";
    PrintNotes(*valid, config.data.overflow, out);
  }
  out << "training: " << run.steps << " steps of " << config.train.batch << " sequences, "
      << EpochsOf(run, config.train.batch, data) << "; "
      << InfoOf(PrecisionOf(job.options, *job.options.mesh).compute).long_name << ", zero "
      << config.engine.zero << ", " << job.task->DescribeDropout()
      << "\nmesh: " << job.options.mesh->ToString() << ", " << BytesToString(engine.planned_bytes())
      << " a rank\ndevice: " << engine.device() << '\n';
  if (start.checkpoint && run.step > 0) out << "resuming from " << start.checkpoint->path() << '\n';
  if (start.checkpoint && run.step == 0) {
    out << "starting a new run from " << start.checkpoint->path()
        << (run.position > 0 ? ", at its place in the data\n" : ", at the beginning of the data\n");
  }
  for (const std::string& warning : job.task->Warnings(job.model))
    out << "warning: " << warning << '\n';
  if (job.task->has_weights() && !config.given.contains("optim.lr")) {
    out << "warning: the weights are pretrained, but the learning rate is the default, "
        << config.optim.lr << ", which suits training from scratch; for fine-tuning, set optim.lr "
        << "to about 1e-5 to 1e-4\n";
  }
}

}  // namespace weft
