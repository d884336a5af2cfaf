#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "runtime/cuda/loader/nvidia_library.h"
#include "runtime/cuda/nccl/library.h"

namespace weft::runtime::cuda {
namespace {

// Several communicators must run at once on a GPU. 2.26 allows that, but then runs all captured
// collectives one after another.
constexpr int kOldestVersion = NCCL_VERSION(2, 27, 3);

absl::StatusOr<Nccl> Load() {
  // Concurrent communicators are free of deadlock only if their kernels start in the order of the
  // host's calls, which is the same on all our ranks.
  setenv("NCCL_LAUNCH_ORDER_IMPLICIT", "1", /*replace=*/0);
  // A run ends before the next starts, so graphs and direct calls are never pending together. The
  // support for that can deadlock when one thread launches for several communicators.
  setenv("NCCL_GRAPH_MIXING_SUPPORT", "0", /*replace=*/0);
  // Registering a graph's buffers can hang where ranks' offsets differ, as they do in our arenas.
  setenv("NCCL_GRAPH_REGISTER", "0", /*replace=*/0);
  SharedLibrary library = OpenNvidiaLibrary("NCCL", "libnccl.so.2");
  Nccl nccl = {};
  decltype(&ncclGetVersion) get_version = library.Find("ncclGetVersion");
  if (int version = 0;
      library.status().ok() && get_version(&version) == ncclSuccess && version < kOldestVersion) {
    return absl::UnavailableError(absl::StrCat("NCCL 2.27.3 or later is needed, but this is ",
                                               version / 10000, ".", version / 100 % 100, ".",
                                               version % 100));
  }
  nccl.get_unique_id = library.Find("ncclGetUniqueId");
  nccl.comm_init_rank = library.Find("ncclCommInitRank");
  nccl.comm_destroy = library.Find("ncclCommDestroy");
  nccl.comm_abort = library.Find("ncclCommAbort");
  nccl.comm_get_async_error = library.Find("ncclCommGetAsyncError");
  nccl.get_error_string = library.Find("ncclGetErrorString");
  nccl.get_last_error = library.Find("ncclGetLastError");
  nccl.group_start = library.Find("ncclGroupStart");
  nccl.group_end = library.Find("ncclGroupEnd");
  nccl.all_reduce = library.Find("ncclAllReduce");
  nccl.reduce_scatter = library.Find("ncclReduceScatter");
  nccl.all_gather = library.Find("ncclAllGather");
  nccl.reduce = library.Find("ncclReduce");
  nccl.broadcast = library.Find("ncclBroadcast");
  nccl.send = library.Find("ncclSend");
  nccl.recv = library.Find("ncclRecv");
  if (!library.status().ok()) return library.status();
  return nccl;
}

}  // namespace

absl::StatusOr<const Nccl*> LoadNccl() {
  static const auto* const kLibrary = new absl::StatusOr<Nccl>(Load());
  if (!kLibrary->ok()) return kLibrary->status();
  return &**kLibrary;
}

}  // namespace weft::runtime::cuda
