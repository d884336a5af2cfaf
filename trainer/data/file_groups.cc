#include "trainer/data/file_groups.h"

#include <algorithm>
#include <filesystem>
#include <iterator>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "autograd/base/status.h"
#include "trainer/data/glob.h"
#include "trainer/io/path.h"

namespace weft::trainer {
namespace {

// Files are compared by inode, since two patterns may reach one file by different paths.
using FileIds = std::set<std::optional<FileId>>;

// Patterns that share their settings, and what they match.
struct Selection {
  DataEntry settings;
  std::vector<std::string> patterns;
  std::vector<std::string> files;
};

// A glob such as "corpus.*" matches a Megatron file and its index, which is no data of its own.
std::vector<std::string> WithoutIndexes(const std::vector<std::string>& files) {
  std::vector<std::string> kept;
  for (const std::string& file : files) {
    const bool is_index =
        file.ends_with(".idx") &&
        std::ranges::count(files, absl::StrCat(WithoutExtension(file), ".bin")) > 0;
    if (!is_index) kept.push_back(file);
  }
  return kept;
}

absl::StatusOr<std::vector<Selection>> Select(const DatasetOptions& options, bool is_weighted,
                                              DataSurvey& survey) {
  std::vector<Selection> selections;
  for (const DataEntry& entry : options.files) {
    const auto plain = std::ranges::find_if(
        selections, [](const Selection& other) { return other.settings.is_plain(); });
    const bool joins = !is_weighted && entry.is_plain() && plain != selections.end();
    (joins ? *plain : selections.emplace_back(Selection{entry})).patterns.push_back(entry.path);
  }
  FileIds taken;
  for (const bool is_plain : {false, true}) {
    for (auto& [settings, patterns, files] : selections) {
      if (settings.is_plain() != is_plain) continue;
      WEFT_ASSIGN_OR_RETURN(const GlobMatches matches, ExpandGlobs(patterns, options.not_data));
      survey.skipped_files += matches.skipped;
      files = WithoutIndexes(matches.files);
      std::erase_if(
          files, [&](const std::string& file) { return is_plain && taken.contains(IdOf(file)); });
      for (const std::string& file : files) taken.insert(IdOf(file));
    }
  }
  return selections;
}

absl::Status RemoveFilesOfWeightZero(std::vector<Selection>& selections) {
  FileIds left_out;
  for (const Selection& each : selections) {
    if (each.settings.weight != 0) continue;
    for (const std::string& file : each.files) left_out.insert(IdOf(file));
  }
  std::erase_if(selections, [](const Selection& each) { return each.settings.weight == 0; });
  for (Selection& each : selections) {
    std::erase_if(each.files,
                  [&](const std::string& file) { return left_out.contains(IdOf(file)); });
    if (each.files.empty() && !each.settings.is_plain()) {
      return InvalidArgument(each.settings.path, ": every file that it matches has a weight of 0 ",
                             "in another entry; narrow or remove one of the two");
    }
  }
  return absl::OkStatus();
}

// Removes the validation files from training.
absl::Status RemoveValidationFiles(const DatasetOptions& options,
                                   std::vector<Selection>& selections, DataSurvey& survey) {
  FileIds held_out;
  for (const DataEntry& entry : options.held_out) {
    WEFT_ASSIGN_OR_RETURN(const GlobMatches matches,
                          ExpandGlobs({&entry.path, 1}, options.not_data));
    for (const std::string& file : matches.files) held_out.insert(IdOf(file));
  }
  const auto is_held_out = [&](const std::string& file) { return held_out.contains(IdOf(file)); };
  const auto is_emptied = [&](const Selection& each) {
    return std::ranges::all_of(each.files, is_held_out);
  };
  const bool leaves_none = std::ranges::all_of(selections, is_emptied);
  // A user who lists the same files by name for training and validation means it, to see how well
  // they were learned.
  survey.is_validated_on =
      leaves_none && std::ranges::all_of(options.files, PathExists, &DataEntry::path);
  if (survey.is_validated_on) return absl::OkStatus();
  for (Selection& each : selections) {
    if (!each.files.empty() && (leaves_none || (each.settings.weight && is_emptied(each)))) {
      return InvalidArgument("data.valid names every file that ",
                             leaves_none ? "data.train" : each.settings.path, " matches, such as ",
                             each.files[0],
                             ", so none is left to train on; narrow or remove data.valid");
    }
    std::ranges::copy_if(each.files, std::back_inserter(survey.held_out_files), is_held_out);
    std::erase_if(each.files, is_held_out);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<FileGroup>> FindFileGroups(const DatasetOptions& options,
                                                      DataSurvey& survey) {
  // A weight of 0 only leaves files out.
  const bool is_weighted =
      std::ranges::any_of(options.files, [](const DataEntry& entry) { return entry.weight > 0; });
  WEFT_ASSIGN_OR_RETURN(std::vector<Selection> selections, Select(options, is_weighted, survey));
  WEFT_RETURN_IF_ERROR(RemoveFilesOfWeightZero(selections));
  WEFT_RETURN_IF_ERROR(RemoveValidationFiles(options, selections, survey));
  std::vector<FileGroup> groups;
  for (const auto& [settings, patterns, paths] : selections) {
    if (paths.empty()) continue;
    const DataFormat format = settings.FormatOver(options.format);
    WEFT_ASSIGN_OR_RETURN(const std::vector<DataFile> files, IdentifyFiles(paths, format));
    survey.files_found_to_be_rows += std::ranges::count_if(files, [&](const DataFile& file) {
      return format.kind == DataKind::kAuto && file.format.kind == DataKind::kRows &&
             !IsNamedAsRows(file.path);
    });
    survey.csv_files += std::ranges::count(files, RowSyntax::kCsv, &DataFile::syntax);
    if (is_weighted || groups.empty()) groups.push_back({.weight = settings.weight.value_or(1)});
    FileGroup& group = groups.back();
    absl::StrAppend(&group.name, group.name.empty() ? "" : ", ", absl::StrJoin(patterns, ", "));
    group.files.insert(group.files.end(), files.begin(), files.end());
  }
  if (groups.empty()) return InvalidArgument("every file of data.train has a weight of 0");
  std::ranges::stable_sort(groups[0].files, {}, [](const DataFile& file) {
    return std::filesystem::path(file.path).lexically_normal().string();
  });
  return groups;
}

}  // namespace weft::trainer
