#include "oneapi/dnnl/dnnl.h"
#include "runtime/cpu/math/gemm_engines.h"
#include "runtime/shared_library.h"

namespace weft::runtime::inline math {
namespace {

// The OpenMP runtime that oneDNN brought into the process, if any. Linking one could give another.
struct OpenMp {
  SharedLibrary process = SharedLibrary::ThisProcess();
  int (*get_threads)() = process.Find("omp_get_max_threads");
  void (*set_threads)(int) = process.Find("omp_set_num_threads");
};

// Sets the calling thread's number of OpenMP threads, and returns the old one.
int ExchangeOpenMpThreads(int threads) {
  static const auto* const kOpenMp = new OpenMp;
  if (!kOpenMp->process.status().ok()) return 1;
  const int before = kOpenMp->get_threads();
  kOpenMp->set_threads(threads);
  return before;
}

}  // namespace

bool OneDnnMultiply(const Product& product, bool accumulate) {
  const int outer_threads = ExchangeOpenMpThreads(1);  // Keeps oneDNN on this thread.
  const dnnl_status_t status =
      dnnl_sgemm(product.transpose_a ? 'T' : 'N', product.transpose_b ? 'T' : 'N', product.m,
                 product.n, product.k, 1, product.a.data, product.a.stride, product.b.data,
                 product.b.stride, accumulate ? 1 : 0, product.c.data, product.c.stride);
  ExchangeOpenMpThreads(outer_threads);
  return status == dnnl_success;
}

}  // namespace weft::runtime::inline math
