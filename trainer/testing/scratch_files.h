// Scratch files for tests.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "autograd/testing/status_matchers.h"
#include "gtest/gtest.h"
#include "trainer/io/file.h"
#include "trainer/io/path.h"

namespace weft::trainer {

// An empty folder that is removed with the object. Its name is as awkward as a user's can be.
class ScratchFolder {
 public:
  ScratchFolder() : path_(PartialPath(JoinPath(::testing::TempDir(), "mes données [1]"))) {
    EXPECT_OK(CreateFolder(path_));
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() { EXPECT_OK(RemovePath(path_)); }

  const std::string& path() const { return path_; }
  std::string Path(std::string_view name) const { return JoinPath(path_, name); }

  // Writes a file, creating its folders, and returns its path.
  std::string Write(std::string_view name, std::string_view contents) const {
    std::string path = Path(name);
    EXPECT_OK(CreateFolder(std::string(FolderOf(path))));
    EXPECT_OK(WriteFile(path, contents));
    return path;
  }

 private:
  std::string path_;
};

template <typename T>
std::string BytesOf(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

}  // namespace weft::trainer
