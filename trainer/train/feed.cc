#include "trainer/train/feed.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "trainer/checkpoint/disk.h"
#include "trainer/io/path.h"
#include "trainer/io/run_files.h"
#include "trainer/train/watch/tensorboard.h"

namespace weft {

absl::StatusOr<std::unique_ptr<Feed>> OpenFeed(const RunConfig& config, const TrainingTask& task,
                                               DataSplit split) {
  const std::string& output = config.output.dir;
  std::vector<std::string> written = {output};
  // Each file is named too, since the output folder may be the very one that holds the data.
  if (PathExists(JoinPath(output, run_files::kRecord))) {
    for (const std::string& name : ListFolder(output).value_or(std::vector<std::string>())) {
      if (std::ranges::count(run_files::kAll, name) > 0 || name.starts_with("earlier-") ||
          IsOwnEventFile(name) || IsLeftover(name)) {
        written.push_back(JoinPath(output, name));
      }
    }
  }
  return task.OpenFeed(split, std::move(written));
}

}  // namespace weft
