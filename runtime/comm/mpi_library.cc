#include "runtime/comm/mpi_library.h"

#include "absl/status/statusor.h"
#include "runtime/shared_library.h"

namespace weft {
namespace {

absl::StatusOr<MpiLibrary> Load() {
  // Global, because its own plug-ins refer back to it.
  SharedLibrary library("Open MPI", {"libmpi.so.40"}, RTLD_GLOBAL);
  MpiLibrary mpi = {};
  library.Find("MPI_Allreduce", mpi.allreduce);
  library.Find("MPI_Cancel", mpi.cancel);
  library.Find("MPI_Comm_dup", mpi.comm_dup);
  library.Find("MPI_Comm_free", mpi.comm_free);
  library.Find("MPI_Comm_rank", mpi.comm_rank);
  library.Find("MPI_Comm_set_errhandler", mpi.comm_set_errhandler);
  library.Find("MPI_Comm_size", mpi.comm_size);
  library.Find("MPI_Comm_split_type", mpi.comm_split_type);
  library.Find("MPI_Error_string", mpi.error_string);
  library.Find("MPI_Finalize", mpi.finalize);
  library.Find("MPI_Get_count", mpi.get_count);
  library.Find("MPI_Iallreduce", mpi.iallreduce);
  library.Find("MPI_Init_thread", mpi.init_thread);
  library.Find("MPI_Initialized", mpi.initialized);
  library.Find("MPI_Iprobe", mpi.iprobe);
  library.Find("MPI_Irecv", mpi.irecv);
  library.Find("MPI_Isend", mpi.isend);
  library.Find("MPI_Recv", mpi.recv);
  library.Find("MPI_Request_free", mpi.request_free);
  library.Find("MPI_Test", mpi.test);
  library.Find("MPI_Testall", mpi.testall);
  library.Find("ompi_mpi_byte", mpi.byte);
  library.Find("ompi_mpi_int", mpi.integer);
  library.Find("ompi_mpi_comm_null", mpi.comm_null);
  library.Find("ompi_mpi_comm_world", mpi.comm_world);
  library.Find("ompi_mpi_errors_return", mpi.errors_return);
  library.Find("ompi_mpi_info_null", mpi.info_null);
  library.Find("ompi_mpi_op_min", mpi.min);
  library.Find("ompi_mpi_op_sum", mpi.sum);
  library.Find("ompi_request_null", mpi.request_null);
  if (!library.status().ok()) return library.status();
  return mpi;
}

const absl::StatusOr<MpiLibrary>& Loaded() {
  static const auto* const kLibrary = new absl::StatusOr<MpiLibrary>(Load());
  return *kLibrary;
}

}  // namespace

absl::Status LoadMpi() { return Loaded().status(); }

const MpiLibrary& Mpi() { return Loaded().value(); }

}  // namespace weft
