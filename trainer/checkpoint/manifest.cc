#include "trainer/checkpoint/manifest.h"

#include <algorithm>
#include <limits>
#include <optional>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "autograd/base/status.h"
#include "trainer/io/json.h"

namespace weft {
namespace {

using trainer::Json;

constexpr int64_t kVersion = 1;
// Keeps every sum of sizes far from overflow.
constexpr int64_t kMaxCount = int64_t{1} << 56;

// The first line holds the checksum of the others.
std::string FirstLine(std::string_view rest) {
  return absl::StrCat(R"({"format": "weft-checkpoint", "version": )", kVersion, R"(, "crc32c": )",
                      static_cast<uint32_t>(absl::ComputeCrc32c(rest)), ",\n");
}

Json ToJson(const Shape& sizes) { return Json::Array(sizes.begin(), sizes.end()); }

std::string ToLines(const std::vector<StoredFile>& files) {
  return absl::StrJoin(files, ",", [](std::string* out, const StoredFile& file) {
    const Json json =
        Json::Object{{"name", file.name}, {"bytes", file.bytes}, {"crc32c", file.crc32c}};
    absl::StrAppend(out, "\n  ", json.Dump());
  });
}

Json ToJson(const StoredTensor& tensor) {
  Json::Array pieces;
  for (const auto& [rank, at, window] : tensor.pieces)
    pieces.emplace_back(Json::Array{rank, at, ToJson(window.offset), ToJson(window.shape)});
  return Json::Object{{"kind", tensor.is_parameter ? "parameter" : "state"},
                      {"dtype", DTypeName(tensor.type.dtype)},
                      {"shape", ToJson(tensor.type.shape)},
                      {"pieces", std::move(pieces)}};
}

// Reads on past a value that is missing or wrong, and remembers that there was one.
class ManifestReader {
 public:
  std::optional<Manifest> Read(const Json& json) {
    Manifest manifest = {.steps = Count(json.Find("steps")),
                         .updates = Count(json.Find("updates")),
                         .shards = Files(json.Find("shards")),
                         .attachments = Files(json.Find("attachments"))};
    if (json.Find("name") != nullptr) manifest.name = Text(json.Find("name"));
    if (const Json* missed = json.Find("missed_updates"); missed && Expect(missed->object())) {
      for (const auto& [name, count] : *missed->object())
        manifest.missed_updates[name] = Count(&count, manifest.updates);
    }
    const Json* tensors = json.Find("tensors");
    if (tensors == nullptr || tensors->object() == nullptr) return std::nullopt;
    for (const auto& [name, tensor] : *tensors->object())
      manifest.tensors[name] = Tensor(tensor, manifest.shards);
    return is_valid_ ? std::optional(std::move(manifest)) : std::nullopt;
  }

 private:
  bool Expect(bool condition) {
    is_valid_ = is_valid_ && condition;
    return condition;
  }

  int64_t Count(const Json* json, int64_t most = kMaxCount) {
    const int64_t count = json == nullptr ? -1 : json->integer().value_or(-1);
    return Expect(count >= 0 && count <= most) ? count : 0;
  }

  std::string Text(const Json* json) {
    return Expect(json != nullptr && json->string() != nullptr) ? *json->string() : "";
  }

  absl::Span<const Json> Items(const Json* json) {
    if (!Expect(json != nullptr && json->array() != nullptr)) return {};
    return *json->array();
  }

  Shape Sizes(const Json* json) {
    Shape sizes;
    for (const Json& size : Items(json)) sizes.push_back(Count(&size));
    return sizes;
  }

  std::vector<StoredFile> Files(const Json* json) {
    std::vector<StoredFile> files;
    for (const Json& file : Items(json)) {
      const int64_t crc32c = Count(file.Find("crc32c"), std::numeric_limits<uint32_t>::max());
      files.push_back(
          {Text(file.Find("name")), Count(file.Find("bytes")), static_cast<uint32_t>(crc32c)});
      Expect(IsInnerPath(files.back().name));
    }
    return files;
  }

  StoredTensor Tensor(const Json& json, const std::vector<StoredFile>& shards) {
    const std::optional<DType> dtype = DTypeFromName(Text(json.Find("dtype")));
    StoredTensor tensor = {.type = {dtype.value_or(DType::kF32), Sizes(json.Find("shape"))},
                           .is_parameter = Text(json.Find("kind")) == "parameter"};
    double bound = 1;
    for (const int64_t extent : tensor.type.shape) bound *= std::max<int64_t>(extent, 1);
    if (!Expect(dtype && bound <= kMaxCount)) return tensor;
    const Window whole = Window::Whole(tensor.type.shape);
    int64_t lacking = whole.size();
    for (const Json& piece : Items(json.Find("pieces"))) {
      const absl::Span<const Json> parts = Items(&piece);
      if (!Expect(parts.size() == 4)) return tensor;
      const auto rank = static_cast<int>(Count(parts.data(), std::ssize(shards) - 1));
      const Window window = {Sizes(&parts[2]), Sizes(&parts[3])};
      if (!Expect(window.offset.size() == whole.shape.size() &&
                  window.shape.size() == whole.shape.size() && Intersect(window, whole) == window &&
                  window.size() <= lacking)) {
        return tensor;
      }
      lacking -= window.size();
      tensor.pieces.push_back({rank, Count(&parts[1]), window});
    }
    Expect(lacking == 0);
    return tensor;
  }

  bool is_valid_ = true;
};

}  // namespace

std::string ManifestToText(const Manifest& manifest) {
  const std::string tensors =
      absl::StrJoin(manifest.tensors, ",", [](std::string* out, const auto& entry) {
        absl::StrAppend(out, "\n  ", Json(entry.first).Dump(), ": ", ToJson(entry.second).Dump());
      });
  const Json missed = Json::Object(manifest.missed_updates.begin(), manifest.missed_updates.end());
  const std::string rest =
      absl::StrCat(" \"name\": ", Json(manifest.name).Dump(), ",\n \"steps\": ", manifest.steps,
                   ",\n \"updates\": ", manifest.updates, ",\n \"missed_updates\": ", missed.Dump(),
                   ",\n \"shards\": [", ToLines(manifest.shards), "],\n \"attachments\": [",
                   ToLines(manifest.attachments), "],\n \"tensors\": {", tensors, "}}\n");
  return FirstLine(rest) + rest;
}

absl::StatusOr<Manifest> ParseManifest(std::string_view text) {
  // No limit on the count of values: it grows as ranks times tensors, and any manifest that was
  // written must be readable.
  const absl::StatusOr<Json> json =
      trainer::ParseJson(text, /*first_line=*/1, /*max_values=*/std::ssize(text));
  if (!json.ok()) return absl::DataLossError(json.status().message());
  if (const Json& version = trainer::FieldOf(*json, "version"); version.integer() > kVersion) {
    return InvalidArgument("has version ", version.Brief(), ", but this Weft reads only up to ",
                           kVersion, "; use a newer one");
  }
  const size_t rest = text.find('\n') + 1;
  if (text.substr(0, rest) != FirstLine(text.substr(rest)))
    return absl::DataLossError("does not match its checksum");
  std::optional<Manifest> manifest = ManifestReader().Read(*json);
  if (!manifest) return absl::DataLossError("does not describe a checkpoint");
  return *std::move(manifest);
}

bool IsInnerPath(std::string_view name) {
  for (const std::string_view part : absl::StrSplit(name, '/')) {
    if (part.empty() || part == "." || part == "..") return false;
  }
  return name.find('\0') == std::string_view::npos;
}

}  // namespace weft
