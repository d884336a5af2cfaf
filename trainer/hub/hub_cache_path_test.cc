#include "trainer/hub/names/hub_cache_path.h"

#include <cstdlib>
#include <filesystem>

#include "gtest/gtest.h"
#include "trainer/testing/scratch_files.h"

namespace weft::trainer {
namespace {

class HubCachePath : public ::testing::Test {
 protected:
  HubCachePath() { setenv("HF_HUB_CACHE", folder_.Path("cache/").c_str(), 1); }

  bool IsIn(std::string_view path) const { return IsInHubCache(folder_.Path(path)); }
  void Link(std::string_view name, const std::string& target) const {
    std::filesystem::create_symlink(target, folder_.Path(name));
  }

  ScratchFolder folder_;
};

TEST_F(HubCachePath, KnowsTheConfiguredCacheAndTheLayoutOfAnyOther) {
  for (const char* path : {"cache", "cache/", "cache/new", "x/../cache/new",
                           "other/models--a--b/snapshots/c", "other/models--a/blobs"}) {
    EXPECT_TRUE(IsIn(path)) << path;
  }
  for (const char* path : {"", "cache2", "cache/../out", "snapshots/c", "models--a--b-tuned"})
    EXPECT_FALSE(IsIn(path)) << path;
}

TEST_F(HubCachePath, FollowsLinksInAndOut) {
  folder_.Write("disk/snapshots/c/config.json", "{}");
  folder_.Write("real_cache/file", "");
  Link("cache", "real_cache");
  Link("models--a--b", folder_.Path("disk"));
  Link("base", "models--a--b/snapshots/c");
  Link("dangling", "cache/new");
  Link("loop", "loop");
  for (const char* path : {"real_cache/new", "base", "base/new", "dangling", "missing/../base"})
    EXPECT_TRUE(IsIn(path)) << path;
  EXPECT_FALSE(IsIn("loop/new"));
}

TEST_F(HubCachePath, TellsAFileThatWasNotFetchedFromOneThatDoesNotExist) {
  folder_.Write("models--a/snapshots/c/fetched", "");
  folder_.Write("models--a/.no_exist/c/absent", "");
  const std::string snapshot = folder_.Path("models--a/snapshots/c/");
  EXPECT_TRUE(MayAwaitDownload(snapshot, "other"));
  EXPECT_FALSE(MayAwaitDownload(snapshot, "fetched"));
  EXPECT_FALSE(MayAwaitDownload(snapshot, "absent"));
  EXPECT_FALSE(MayAwaitDownload(folder_.path(), "other"));
}

}  // namespace
}  // namespace weft::trainer
