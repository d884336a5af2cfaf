#include "trainer/planner/basis.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace weft::trainer {

Json PricedAttention::ToJson() const {
  return Json::Object{{"pass", pass},
                      {"kernel", kernel},
                      {"flops_per_s", std::isfinite(flops_per_s) ? Json(flops_per_s) : Json()},
                      {"why_not_cudnn", why_slow.empty() ? Json() : Json(why_slow)}};
}

std::string PricedAttention::ToString() const {
  const std::string lead = absl::StrCat("Attention ", pass, " is priced as ");
  if (kernel == "cpu") return lead + "Weft's CPU kernel.";
  const std::string rate =
      std::isfinite(flops_per_s) ? absl::StrFormat(", at %.3g TFLOP/s", flops_per_s / 1e12) : "";
  if (kernel == "cudnn") return absl::StrCat(lead, "cuDNN", rate, ".");
  return absl::StrCat(lead, "Weft's tiled kernel, without tensor cores", rate, ": ", why_slow, ".");
}

std::vector<PricedAttention> AttentionKernelsOf(const Graph& step, const MachineCosts& costs) {
  std::vector<PricedAttention> kernels;
  for (const Node& node : step.nodes()) {
    if (!node.op().causal_axis) continue;
    const runtime::cuda::KernelChoice kernel = costs.KernelOf(node);
    const PricedAttention priced = {node.Is("attention") ? "forward" : "backward", kernel.name,
                                    kernel.why_slow, costs.FlopsPerSecond(node, kernel)};
    if (std::ranges::count(kernels, priced) == 0) kernels.push_back(priced);
  }
  return kernels;
}

// These summarise "How good it is" in docs/planner.md.
Evidence EvidenceFor(const Machine& machine) {
  if (machine.gpu) {
    return {"unchecked",
            "These times are unchecked: no prediction for a GPU has been compared with a measured "
            "run of Weft. Rates that `weft calibrate` has not measured are others' best published "
            "figures, or assumed."};
  }
  if (machine.name == "cpu") {
    return {"unchecked",
            "These times are unchecked: they rest on round figures. `weft calibrate` measures this "
            "host."};
  }
  return {"other_host",
          "These times have not been checked on this machine. With rates from `weft calibrate`, "
          "median errors on one two-core host were from -9% to +4%, for two ranks in float32. More "
          "ranks and several hosts are unchecked."};
}

}  // namespace weft::trainer
