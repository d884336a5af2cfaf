// Open MPI, loaded only when it is needed. Linking it would cost every command 0.4 s, which its UCX
// spends on patching the allocator as it loads.
#pragma once

#include <mpi.h>

#include "absl/status/status.h"
#include "runtime/shared_library.h"

namespace weft::runtime {

struct MpiLibrary {
  // Global, because its own plug-ins refer back to it.
  SharedLibrary library{"Open MPI", {"libmpi.so.40"}, RTLD_GLOBAL};

  decltype(&MPI_Allreduce) allreduce = library.Find("MPI_Allreduce");
  decltype(&MPI_Cancel) cancel = library.Find("MPI_Cancel");
  decltype(&MPI_Comm_dup) comm_dup = library.Find("MPI_Comm_dup");
  decltype(&MPI_Comm_free) comm_free = library.Find("MPI_Comm_free");
  decltype(&MPI_Comm_rank) comm_rank = library.Find("MPI_Comm_rank");
  decltype(&MPI_Comm_set_errhandler) comm_set_errhandler = library.Find("MPI_Comm_set_errhandler");
  decltype(&MPI_Comm_size) comm_size = library.Find("MPI_Comm_size");
  decltype(&MPI_Comm_split_type) comm_split_type = library.Find("MPI_Comm_split_type");
  decltype(&MPI_Error_string) error_string = library.Find("MPI_Error_string");
  decltype(&MPI_Finalize) finalize = library.Find("MPI_Finalize");
  decltype(&MPI_Get_count) get_count = library.Find("MPI_Get_count");
  decltype(&MPI_Iallreduce) iallreduce = library.Find("MPI_Iallreduce");
  decltype(&MPI_Init_thread) init_thread = library.Find("MPI_Init_thread");
  decltype(&MPI_Initialized) initialized = library.Find("MPI_Initialized");
  decltype(&MPI_Iprobe) iprobe = library.Find("MPI_Iprobe");
  decltype(&MPI_Irecv) irecv = library.Find("MPI_Irecv");
  decltype(&MPI_Isend) isend = library.Find("MPI_Isend");
  decltype(&MPI_Recv) recv = library.Find("MPI_Recv");
  decltype(&MPI_Request_free) request_free = library.Find("MPI_Request_free");
  decltype(&MPI_Test) test = library.Find("MPI_Test");
  decltype(&MPI_Testall) testall = library.Find("MPI_Testall");

  // Open MPI's constants are the addresses of objects in the library.
  MPI_Datatype byte = library.Find("ompi_mpi_byte");
  MPI_Datatype integer = library.Find("ompi_mpi_int");
  MPI_Comm comm_null = library.Find("ompi_mpi_comm_null");
  MPI_Comm comm_world = library.Find("ompi_mpi_comm_world");
  MPI_Errhandler errors_return = library.Find("ompi_mpi_errors_return");
  MPI_Info info_null = library.Find("ompi_mpi_info_null");
  MPI_Op min = library.Find("ompi_mpi_op_min");
  MPI_Op sum = library.Find("ompi_mpi_op_sum");
  MPI_Request request_null = library.Find("ompi_request_null");
};

// Use its members only if LoadMpi succeeds.
inline const MpiLibrary& Mpi() {
  static const auto* const kMpi = new MpiLibrary;
  return *kMpi;
}

// May be called again, from any thread.
inline absl::Status LoadMpi() { return Mpi().library.status(); }

}  // namespace weft::runtime
