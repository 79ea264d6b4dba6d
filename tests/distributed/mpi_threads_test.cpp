// MPI's rules for threads. `main` starts the process group on a thread that then ends.
#include <mpi.h>

#include <cstdlib>

#include "ranks.h"

namespace {

constinit thread_local bool has_initialized_mpi = false;

}  // namespace

// MPI's profiling interface lets a program intercept the library's calls.
int MPI_Init_thread(int* argc, char*** argv, int required, int* provided) {
  has_initialized_mpi = true;
  return PMPI_Init_thread(argc, argv, required, provided);
}

int MPI_Finalize() {
  if (!has_initialized_mpi) std::abort();
  return PMPI_Finalize();
}

TEST_CASE("the program may call MPI while the library polls it") {
  int level = MPI_THREAD_SINGLE;
  MPI_Query_thread(&level);
  CHECK(level == MPI_THREAD_MULTIPLE);
}
