// Open MPI, loaded only when it is needed. Linking it would cost every command 0.4 s, which its UCX
// spends on patching the allocator as it loads.
#pragma once

#include <mpi.h>

#include "absl/status/status.h"

namespace weft {

struct MpiLibrary {
  decltype(&MPI_Allreduce) allreduce;
  decltype(&MPI_Cancel) cancel;
  decltype(&MPI_Comm_dup) comm_dup;
  decltype(&MPI_Comm_free) comm_free;
  decltype(&MPI_Comm_rank) comm_rank;
  decltype(&MPI_Comm_set_errhandler) comm_set_errhandler;
  decltype(&MPI_Comm_size) comm_size;
  decltype(&MPI_Comm_split_type) comm_split_type;
  decltype(&MPI_Error_string) error_string;
  decltype(&MPI_Finalize) finalize;
  decltype(&MPI_Get_count) get_count;
  decltype(&MPI_Iallreduce) iallreduce;
  decltype(&MPI_Init_thread) init_thread;
  decltype(&MPI_Initialized) initialized;
  decltype(&MPI_Iprobe) iprobe;
  decltype(&MPI_Irecv) irecv;
  decltype(&MPI_Isend) isend;
  decltype(&MPI_Recv) recv;
  decltype(&MPI_Request_free) request_free;
  decltype(&MPI_Test) test;
  decltype(&MPI_Testall) testall;

  // Open MPI's constants are the addresses of objects in the library.
  MPI_Datatype byte;
  MPI_Datatype integer;
  MPI_Comm comm_null;
  MPI_Comm comm_world;
  MPI_Errhandler errors_return;
  MPI_Info info_null;
  MPI_Op min;
  MPI_Op sum;
  MPI_Request request_null;
};

// May be called again, from any thread.
absl::Status LoadMpi();

// LoadMpi must have succeeded.
const MpiLibrary& Mpi();

}  // namespace weft
