// A model's config.json.
#include "trainer/models/folder/model_config.h"

#include <cmath>

#include "autograd/base/status.h"
#include "glog/logging.h"
#include "trainer/io/json.h"
#include "trainer/testing/fuzz/fuzz.h"

namespace weft::trainer {
namespace {

absl::Status FuzzModelConfig(std::string_view input) {
  WEFT_ASSIGN_OR_RETURN(const Json json, ParseJson(input));
  WEFT_ASSIGN_OR_RETURN(const ModelConfig config, ParseModelConfig(json));
  CHECK(config.head_dim > 0 && config.heads % config.kv_heads == 0);
  for (const Rotation& rotation : config.rotations) {
    for (const double frequency : rotation.inverse_frequencies) CHECK(std::isfinite(frequency));
  }
  CHECK(ParseJson(Fingerprint(config).Dump()).ok());
  return absl::OkStatus();
}

const FuzzTarget kFuzzModelConfig("model_config", FuzzModelConfig);

}  // namespace
}  // namespace weft::trainer
