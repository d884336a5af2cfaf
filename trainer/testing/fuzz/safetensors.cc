// Safetensors files. Once one has opened, every float tensor in it must be readable.
#include "trainer/io/safetensors.h"

#include <string>
#include <vector>

#include "autograd/base/status.h"
#include "glog/logging.h"
#include "trainer/testing/fuzz/fuzz.h"

namespace weft::trainer {
namespace {

absl::Status FuzzSafetensors(std::string_view input) {
  WEFT_ASSIGN_OR_RETURN(const auto reader,
                        SafetensorsReader::Open(FuzzFile("model.safetensors", input)));
  for (const std::string& name : reader.Names()) {
    const absl::StatusOr<Shape> shape = reader.ShapeOf(name);
    if (!shape.ok()) continue;
    std::vector<float> values(NumElements(*shape));
    CHECK_EQ(reader.Read(name, Window::Whole(*shape), values), absl::OkStatus());
  }
  return absl::OkStatus();
}

const FuzzTarget kFuzzSafetensors("safetensors", FuzzSafetensors);

}  // namespace
}  // namespace weft::trainer
