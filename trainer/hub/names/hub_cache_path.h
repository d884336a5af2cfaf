// Where the Hugging Face cache is, and whether a path leads into one.
#pragma once

#include <string>
#include <string_view>

namespace weft::trainer {

// The folders that huggingface_hub would use, given the same environment variables.
std::string HubHomeFolder();
std::string HubCacheFolder();

// Whether `path` is in HubCacheFolder(), or in any other folder that is laid out as a cache, such
// as "models--org--name/snapshots". It need not exist. Symbolic links are followed.
bool IsInHubCache(const std::string& path);

// Whether `folder` is a snapshot in a cache, and `file` may just not have been downloaded yet. A
// snapshot holds only the files that some program has asked for.
bool MayAwaitDownload(const std::string& folder, std::string_view file);

}  // namespace weft::trainer
