// Built under the names of several of NVIDIA's libraries, with the functions that loading them
// calls.
#include <cstddef>
#include <cstdio>

// NOLINTBEGIN(readability-identifier-naming): NVIDIA's names.
extern "C" {

int ncclGetVersion(int* version) {
  *version = 22605;
  return 0;
}

int nvrtcVersion(int* major, int* minor) {
  *major = 99;
  *minor = 1;
  return 0;
}

size_t cudnnGetVersion() { return 91900; }
size_t cudnnGetCudartVersion() { return 99000; }
int cudnnCreate(void** /*handle*/) { return 1001; }
const char* cudnnGetErrorString(int /*status*/) { return "CUDNN_STATUS_NOT_INITIALIZED"; }
void cudnnGetLastErrorString(char* text, size_t size) { std::snprintf(text, size, "the cause"); }

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
