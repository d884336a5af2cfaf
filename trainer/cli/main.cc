#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <new>
#include <string>
#include <string_view>
#include <vector>

#include "autograd/base/status.h"
#include "glog/logging.h"
#include "runtime/comm/threads.h"
#include "trainer/cli/commands.h"
#include "trainer/cli/printable.h"
#include "trainer/cli/version.h"

namespace weft::trainer {
namespace {

struct Command {
  std::string_view name;
  absl::Status (*run)(Arguments&);
  std::string_view help;
};

constexpr std::array kCommands = {
    Command{"train", TrainCommand, R"(
weft train RUN.toml [--section.key=value ...]
    Trains a model, or goes on from the newest checkpoint in output.dir.
    Flags win over the run file; docs/run-file.md lists the keys.
    --accept_changes   go on even if the data or the arithmetic has changed
    --start_over       move the run that is there into earlier-N, and begin anew
    --profile          end with the time that each op took
    --dump=DIR         write the graph after each pass that changes it
)"},
    Command{"eval", EvalCommand, R"(
weft eval RUN.toml [--section.key=value ...] [--json]
    Gives the loss of the run's newest checkpoint on data.valid.
    --checkpoint=DIR   of this checkpoint instead
    --untrained        of model.path instead
)"},
    Command{"export", ExportCommand, R"(
weft export CHECKPOINT --out=DIR
    Writes a checkpoint, or the newest in a run's folder, as a Hugging Face folder.
    DIR must be new, empty or an earlier export.
    --force            replace a model there that Weft did not write
    --dtype=TYPE       float32, bfloat16, float16 or source; by default the run's output.dtype
    --max_shard_size=50GB
    With LoRA, DIR gets the merged model and DIR/adapter the adapter.
    --adapter          write only the adapter, to DIR; this needs no base model
    --base=MODEL       where the base model is now
)"},
    Command{"sample", SampleCommand, R"(
weft sample --model=DIR --prompt=TEXT
    Continues a text, until the model ends it.
    --adapter=DIR      apply a PEFT adapter; --model is then its base by default
    --chat             answer the prompt instead, through the model's chat template
    --system=TEXT      with --chat, the system message
    --ids=1,2,3        continue these tokens instead, and print a JSON list
    --max_tokens=200
    --temperature=0.8  0 always takes the likeliest token
    --top_k=0          draw only from this many of the likeliest; 0 is all
    --top_p=1          and of those, from the fewest that together have this probability
    --seed=0
    --device=auto      cpu or cuda
)"},
    Command{"download", DownloadCommand, R"(
weft download NAME[@REVISION]
    Fetches a model into the Hugging Face cache, and prints its folder.
    --no_weights       only its config and tokenizer
)"},
    Command{"tokenize", TokenizeCommand, R"(
weft tokenize --model=DIR FILE... --out=FILE.bin
    Turns text, or rows of text, into a token file.
    --tokens_per_file=2147483647   past this, write FILE-00000.bin, FILE-00001.bin, ...
    --ids              print the text's tokens as a JSON list instead, adding none
    --data.kind=auto --data.encoding=utf-8 --data.fields={}   as in a run file
)"},
    Command{"data", DataCommand, R"(
weft data RUN.toml [--section.key=value ...] [--json]
    Counts a run's tokens and epochs, and shows its first rows and what is scored in them.
    --rows=3
)"},
    Command{"plan", PlanCommand, R"(
weft plan RUN.toml [--section.key=value ...] [--json]
    Predicts a run's memory, traffic, time and GPU-hours, without its weights, data or devices.
    With --parallel.auto_ranks=N it first finds the fastest layout of N ranks that fits.
    --machine=NAME     h100, h200, a100 or a machine file; this host unless given
    --html=FILE        write a page with timelines, memory and layouts
)"},
    Command{"calibrate", CalibrateCommand, R"(
weft calibrate
    Measures this host, prints its machine file, and keeps a copy for plan and train.
    Under mpirun or srun it measures the links between the ranks instead.
    --device=auto      cpu or cuda
    --show=h100        print a built-in machine's file instead
    --quick            tiny sizes, at which the rates mean nothing; keeps no copy
)"},
    Command{"verify", VerifyCommand, R"(
weft verify RUN.toml [--section.key=value ...]
    Checks one step of the compiled layout against one device, in float64.
)"},
    Command{"schedule", ScheduleCommand, R"(
weft schedule NAME_OR_CSV [--json]
    Draws and scores a pipeline schedule: gpipe, 1f1b, interleaved, zb-h1, zb-h2,
    zb-v, dualpipe-v, zb-auto, or a file in PyTorch's CSV form.
    --ranks=4
    --microbatches=N   twice the ranks unless given
    --chunks=N         stages on each rank, for interleaved and gpipe
    --f=1 --i=1 --w=1  a stage's times for forward, input and weight backward
    --comm=0           the time from one rank to another
    --w_holds=0.5      the share of a forward's memory that stays from I to W
    --memory_limit=N   for zb-auto, in forwards; the ranks unless given
    --svg=FILE         write a picture
    --csv=FILE         write the schedule
)"},
    Command{"opt", OptCommand, R"(
weft opt GRAPH.weft --passes=a,b
    Runs passes on a text graph and prints the result; docs/graphs.md lists them.
    --microbatches=1   for split-microbatches
    --pp=1 --schedule=1f1b   for the pipeline's passes
    --zero=0 --offload=KIND,KIND --budget=BYTES   for shard-state, offload-state, place-transfers
    --explain          say in comments where each layout and reshard came from
    --explain=NAME     say only that, of one value
)"},
    Command{"selftest", SelfTestCommand, R"(
weft selftest
    Checks and times the kernels and collectives on the devices present.
    --device=auto      cpu or cuda
    --quick            tiny sizes, at which the timings mean nothing
    --only=NAME        a section (kernels, real_sizes, collectives, training, speed),
                       or the checks with this in their names
    --json             print the results as one object
    --timeout_s=300    the time limit for each case
)"},
};

absl::Status Run(CommandLine command_line) {
  if (command_line.size() < 2) return InvalidArgument("name a command (see weft --help)");
  const std::string& name = command_line[1];
  if (name == "--version" || name == "version") {
    std::cout << "weft " << kVersion << " (commit " << kCommit << ")\n";
    return absl::OkStatus();
  }
  const auto* command = std::ranges::find(kCommands, name, &Command::name);
  const auto asks_for_help = [](std::string_view word) { return word == "--help" || word == "-h"; };
  if (name == "help" || std::ranges::any_of(command_line, asks_for_help)) {
    std::cout << "Weft trains a model on any layout of ranks.\n";
    for (const Command& each : kCommands) {
      if (command == kCommands.end() || command == &each) std::cout << each.help;
    }
    if (command == kCommands.end())
      std::cout << "\nweft --version\n    Prints the version and the commit.\n";
    std::cout << "\nExit status: 0 done, 2 bad input, 1 anything else.\n";
    return absl::OkStatus();
  }
  if (command == kCommands.end())
    return InvalidArgument(name, ": unknown command (see weft --help)");
  Arguments arguments(command_line);
  return command->run(arguments);
}

}  // namespace

int ExitStatus(const absl::Status& status) {
  if (status.ok()) return 0;
  return absl::IsInvalidArgument(status) || absl::IsNotFound(status) ||
                 absl::IsResourceExhausted(status)
             ? 2
             : 1;
}

std::string ErrorLine(const absl::Status& status) {
  return Printable(absl::StrCat("weft: ", status.message()));  // Messages quote users' files.
}

}  // namespace weft::trainer

int main(int argc, char** argv) {
  // Write standard error in whole lines. Open MPI's launcher holds an unfinished line back and
  // joins it to the next output, even if that is on standard output, which may be going to a file.
  std::setvbuf(stderr, nullptr, _IOLBF, BUFSIZ);
  std::cerr << std::nounitbuf;
  std::set_new_handler([] {
    std::fputs(
        "weft: out of memory; try a smaller model or batch, fewer microbatches or ranks, or a "
        "higher ulimit -v\n",
        stderr);
    std::_Exit(2);
  });
  weft::OnStuckThreadRank(absl::Seconds(5), [](const absl::Status& timeout) {
    std::cerr << weft::trainer::ErrorLine(timeout) << "; a thread is stuck\n";
    std::_Exit(1);
  });
  FLAGS_logtostderr = true;
  google::InitGoogleLogging(argv[0]);
  const absl::Status status = weft::trainer::Run(std::vector<std::string>(argv, argv + argc));
  if (!status.ok()) std::cerr << weft::trainer::ErrorLine(status) << '\n';
  return weft::trainer::ExitStatus(status);
}
