#include "runtime/cuda/loader/nvidia_library.h"

#include <array>
#include <cstdio>
#include <filesystem>
#include <system_error>
#include <vector>

#include "absl/strings/str_split.h"

namespace weft::runtime::cuda {
namespace {

// Only Python knows where its packages are, across virtual environments, conda and pyenv.
std::string PythonSearchPath() {
  constexpr char kCommand[] =
      R"(python3 -c 'import sys; print(*sys.path, sep="\n")' </dev/null 2>/dev/null)";
  // NOLINTNEXTLINE(bugprone-command-processor): no input reaches the shell.
  std::FILE* python = popen(kCommand, "re");
  if (python == nullptr) return "";
  std::string lines;
  std::array<char, 4096> buffer{};
  while (std::fgets(buffer.data(), buffer.size(), python) != nullptr) lines += buffer.data();
  pclose(python);
  return lines;
}

std::vector<std::filesystem::path> WheelFolders() {
  std::vector<std::filesystem::path> folders;
  const std::string lines = PythonSearchPath();
  // An empty entry stands for the working folder, from which no library should be loaded.
  for (const std::string_view packages : absl::StrSplit(lines, '\n', absl::SkipEmpty())) {
    std::error_code error;
    for (const auto& wheel :
         std::filesystem::directory_iterator(std::filesystem::path(packages) / "nvidia", error))
      folders.push_back(wheel.path() / "lib");
  }
  return folders;
}

}  // namespace

SharedLibrary OpenNvidiaLibrary(std::string_view name, const std::string& file) {
  SharedLibrary from_system(name, {file});
  if (from_system.status().ok()) return from_system;
  static const auto* const kFolders = new std::vector(WheelFolders());
  for (const std::filesystem::path& folder : *kFolders) {
    std::error_code error;
    if (std::filesystem::exists(folder / file, error)) return {name, {folder / file}};
  }
  return from_system;
}

}  // namespace weft::runtime::cuda
