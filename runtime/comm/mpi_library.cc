#include "runtime/comm/mpi_library.h"

#include <dlfcn.h>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace weft {
namespace {

absl::StatusOr<MpiLibrary> Load() {
  // Global, because its own plug-ins refer back to it.
  void* library = dlopen("libmpi.so.40", RTLD_NOW | RTLD_GLOBAL);
  if (library == nullptr)
    return absl::UnavailableError(absl::StrCat("cannot load Open MPI: ", dlerror()));
  MpiLibrary mpi = {};
  absl::Status status;
  const auto find = [&]<typename Pointer>(const char* symbol, Pointer& pointer) {
    pointer = reinterpret_cast<Pointer>(dlsym(library, symbol));
    if (pointer == nullptr)
      status.Update(absl::UnavailableError(absl::StrCat("the MPI library lacks ", symbol)));
  };
  find("MPI_Allreduce", mpi.allreduce);
  find("MPI_Cancel", mpi.cancel);
  find("MPI_Comm_dup", mpi.comm_dup);
  find("MPI_Comm_free", mpi.comm_free);
  find("MPI_Comm_rank", mpi.comm_rank);
  find("MPI_Comm_set_errhandler", mpi.comm_set_errhandler);
  find("MPI_Comm_size", mpi.comm_size);
  find("MPI_Comm_split_type", mpi.comm_split_type);
  find("MPI_Error_string", mpi.error_string);
  find("MPI_Finalize", mpi.finalize);
  find("MPI_Get_count", mpi.get_count);
  find("MPI_Iallreduce", mpi.iallreduce);
  find("MPI_Init_thread", mpi.init_thread);
  find("MPI_Initialized", mpi.initialized);
  find("MPI_Iprobe", mpi.iprobe);
  find("MPI_Irecv", mpi.irecv);
  find("MPI_Isend", mpi.isend);
  find("MPI_Recv", mpi.recv);
  find("MPI_Request_free", mpi.request_free);
  find("MPI_Test", mpi.test);
  find("MPI_Testall", mpi.testall);
  find("ompi_mpi_byte", mpi.byte);
  find("ompi_mpi_int", mpi.integer);
  find("ompi_mpi_comm_null", mpi.comm_null);
  find("ompi_mpi_comm_world", mpi.comm_world);
  find("ompi_mpi_errors_return", mpi.errors_return);
  find("ompi_mpi_info_null", mpi.info_null);
  find("ompi_mpi_op_min", mpi.min);
  find("ompi_mpi_op_sum", mpi.sum);
  find("ompi_request_null", mpi.request_null);
  if (!status.ok()) return status;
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
