// Checks the sharding rules against files of cases: rule_cases FILE.json...
#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <sstream>

#include "absl/strings/escaping.h"
#include "autograd/base/status.h"
#include "sharding/testing/case.h"
#include "sharding/testing/judge.h"

namespace weft::sharding {
namespace {

absl::StatusOr<std::vector<RuleCase>> ReadCases(const char* path) {
  // Under `bazel run` the working directory is not the user's.
  const char* user_folder = std::getenv("BUILD_WORKING_DIRECTORY");
  const std::ifstream file(std::filesystem::path(user_folder != nullptr ? user_folder : ".") /
                           path);
  std::ostringstream text;
  if (!(text << file.rdbuf()))
    return InvalidArgument("the file is missing, empty or cannot be read");
  return ParseRuleCases(text.str());
}

int Run(absl::Span<char* const> paths) {
  if (paths.empty()) {
    std::cerr << "usage: rule_cases FILE.json...\n";
    return 2;
  }
  std::array<int, 3> counts = {};
  for (const char* path : paths) {
    const absl::StatusOr<std::vector<RuleCase>> cases = ReadCases(path);
    if (!cases.ok()) {
      std::cerr << path << ": " << cases.status().message() << '\n';
      return 2;
    }
    for (size_t i = 0; i < cases->size(); ++i) {
      const Verdict verdict = Judge((*cases)[i]);
      ++counts[verdict.kind];
      if (verdict.kind == Verdict::kAgrees) continue;
      std::cout << "case " << i + 1 << " (" << absl::CHexEscape((*cases)[i].op) << ") "
                << (verdict.kind == Verdict::kFails ? "FAILS: " : "differs, and is right: ")
                << verdict.detail << '\n';
    }
  }
  std::cout << counts[Verdict::kAgrees] << " agree, " << counts[Verdict::kDiffersButRight]
            << " differ and were checked with the interpreter, " << counts[Verdict::kFails]
            << " fail\n";
  return counts[Verdict::kFails] == 0 ? 0 : 1;
}

}  // namespace
}  // namespace weft::sharding

int main(int argc, char** argv) {
  return weft::sharding::Run({argv + 1, static_cast<size_t>(argc - 1)});
}
