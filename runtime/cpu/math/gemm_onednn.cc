#include <dlfcn.h>

#include "oneapi/dnnl/dnnl.h"
#include "runtime/cpu/math/gemm_engines.h"

namespace weft::inline math {
namespace {

// Keeps oneDNN on the calling thread, and then restores that thread's own OpenMP setting. The
// functions are looked up because they must be those of the runtime that oneDNN loaded, if any.
class SerialOpenMp {
 public:
  SerialOpenMp() { SetThreads(1); }
  ~SerialOpenMp() { SetThreads(outer_threads_); }
  SerialOpenMp(const SerialOpenMp&) = delete;
  SerialOpenMp& operator=(const SerialOpenMp&) = delete;

 private:
  static int Threads() {
    static const auto get = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "omp_get_max_threads"));
    return get == nullptr ? 1 : get();
  }

  static void SetThreads(int threads) {
    static const auto set =
        reinterpret_cast<void (*)(int)>(dlsym(RTLD_DEFAULT, "omp_set_num_threads"));
    if (set != nullptr) set(threads);
  }

  const int outer_threads_ = Threads();
};

}  // namespace

bool OneDnnMultiply(const Product& product, bool accumulate) {
  const SerialOpenMp serial;
  return dnnl_sgemm(product.transpose_a ? 'T' : 'N', product.transpose_b ? 'T' : 'N', product.m,
                    product.n, product.k, 1, product.a.data, product.a.stride, product.b.data,
                    product.b.stride, accumulate ? 1 : 0, product.c.data,
                    product.c.stride) == dnnl_success;
}

}  // namespace weft::inline math
