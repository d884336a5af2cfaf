#include "runtime/testing/thread_ranks.h"

#include <thread>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "autograd/base/status.h"
#include "runtime/comm/threads.h"
#include "runtime/cpu/loops.h"
#include "runtime/plan/planner.h"

namespace weft::runtime {
namespace {

Literal ToLiteral(const WholeTensor& tensor) {
  Literal literal(Window::Whole(tensor.type.shape));
  for (int64_t i = 0; i < literal.size(); ++i)
    literal[i] = ReadElement(tensor.type.dtype, tensor.bytes.data(), i);
  return literal;
}

}  // namespace

absl::Status OnAllRanks(absl::Span<const Graph* const> programs, const Backend& backend,
                        absl::FunctionRef<absl::Status(Executor&)> body, absl::Duration timeout) {
  const auto ranks = static_cast<int>(programs[0]->mesh().size());
  const auto communicators = CreateThreadCommunicators(ranks, timeout);
  const auto run = [&](int rank) -> absl::Status {
    WEFT_ASSIGN_OR_RETURN(Plan plan, PlanPrograms(programs, rank, backend));
    WEFT_ASSIGN_OR_RETURN(const auto executor,
                          Executor::Create(std::move(plan), communicators[rank].get(), backend));
    return body(*executor);
  };
  std::vector<absl::Status> statuses(ranks);
  std::vector<std::thread> workers;
  workers.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    workers.emplace_back([&, rank] {
      statuses[rank] = WithContext(run(rank), absl::StrCat("on rank ", rank));
      if (!statuses[rank].ok()) communicators[rank]->Abort(statuses[rank]);
    });
  }
  absl::Status status;
  for (int rank = 0; rank < ranks; ++rank) {
    workers[rank].join();
    status.Update(statuses[rank]);
  }
  return status;
}

absl::Status WriteInputs(Executor& executor, int program, const Literals& inputs) {
  for (const Value* input : executor.plan().programs[program].graph->inputs()) {
    const auto given = inputs.find(input->name());
    if (given == inputs.end()) continue;
    std::vector<std::byte> whole(input->type().bytes());
    for (int64_t i = 0; i < given->second.size(); ++i) {
      FillWith(input->dtype(), given->second[i], 1, &whole[i * SizeOf(input->dtype())]);
    }
    WEFT_ASSIGN_OR_RETURN(const Shard shard, executor.Input(program, input->name()));
    WEFT_RETURN_IF_ERROR(executor.WriteFromWhole(shard, whole.data()));
  }
  return absl::OkStatus();
}

absl::StatusOr<Evaluation> ReadResults(Executor& executor, int program) {
  const Graph& graph = *executor.plan().programs[program].graph;
  Evaluation results;
  for (int i = 0; i < std::ssize(graph.outputs()); ++i) {
    const auto& [name, target] = graph.output_role(i);
    WEFT_ASSIGN_OR_RETURN(const Shard shard, target == nullptr
                                                 ? executor.Output(program, name)
                                                 : executor.Persistent(target->name()));
    WEFT_ASSIGN_OR_RETURN(const WholeTensor whole, executor.Gather(shard));
    (target == nullptr ? results.outputs[name] : results.updates[target->name()]) =
        ToLiteral(whole);
  }
  return results;
}

absl::Status CheckAgainstInterpreter(const Graph& graph, const Literals& inputs,
                                     const Backend& backend, double tolerance) {
  WEFT_ASSIGN_OR_RETURN(const Evaluation expected, Interpret(graph, inputs));
  return OnAllRanks({&graph}, backend, [&](Executor& executor) -> absl::Status {
    for (int run = 0; run < 2; ++run) {
      WEFT_RETURN_IF_ERROR(WriteInputs(executor, 0, inputs));
      WEFT_RETURN_IF_ERROR(executor.Run(0));
      WEFT_ASSIGN_OR_RETURN(const Evaluation actual, ReadResults(executor, 0));
      WEFT_RETURN_IF_ERROR(CheckClose(expected, actual, tolerance));
    }
    return absl::OkStatus();
  });
}

}  // namespace weft::runtime
