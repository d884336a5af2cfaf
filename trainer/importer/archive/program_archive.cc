#include "trainer/importer/archive/program_archive.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "autograd/base/status.h"

namespace weft::trainer {
namespace {

constexpr int64_t kSchemaMajor = 8;
constexpr int64_t kMostJsonBytes = int64_t{1} << 30;
constexpr int64_t kMostJsonValues = 100'000'000;

// How many bytes its entry needs in order to hold the tensor. It is a double so that a damaged file
// cannot overflow it.
double BytesNeeded(const TensorMeta& meta) {
  if (NumElements(meta.sizes) == 0) return 0;
  auto last = static_cast<double>(meta.offset);
  for (size_t axis = 0; axis < meta.sizes.size(); ++axis)
    last += static_cast<double>(meta.sizes[axis] - 1) * static_cast<double>(meta.strides[axis]);
  return (last + 1) * static_cast<double>(ScalarBytes(meta.scalar_type));
}

int64_t StoredIndex(const TensorMeta& meta, int64_t element) {
  int64_t index = meta.offset;
  for (size_t axis = meta.sizes.size(); axis-- > 0; element /= meta.sizes[axis])
    index += element % meta.sizes[axis] * meta.strides[axis];
  return index;
}

using Payloads = absl::flat_hash_map<std::string_view, const Json*>;

Payloads PayloadsOf(const Json& file) {
  Payloads payloads;
  if (const Json::Object* config = FieldOf(file, "config").object()) {
    for (const auto& [name, payload] : *config) payloads[name] = &payload;
  }
  return payloads;
}

}  // namespace

absl::StatusOr<ProgramArchive> ProgramArchive::Open(const std::string& path) {
  WEFT_ASSIGN_OR_RETURN(ZipArchive zip, ZipArchive::Open(path));
  ProgramArchive archive(std::move(zip));
  WEFT_RETURN_IF_ERROR(WithContext(archive.ReadProgram(), path));
  return archive;
}

absl::Status ProgramArchive::ReadProgram() {
  std::vector<std::string> models;
  for (const auto& [name, entry] : zip_.entries()) {
    const size_t start = name.find('/') + 1;
    std::string_view model = std::string_view(name).substr(start);
    if (!absl::ConsumePrefix(&model, "models/") || !absl::ConsumeSuffix(&model, ".json")) continue;
    root_ = name.substr(0, start);
    models.emplace_back(model);
  }
  if (models.size() != 1) {
    return InvalidArgument("holds ", models.empty() ? "no" : "more than one", " exported program; ",
                           "write it with torch.export.save, in PyTorch 2.10 or later");
  }
  if (zip_.entries().contains(root_ + "byteorder")) {
    WEFT_RETURN_IF_ERROR(
        zip_.Read(root_ + "byteorder", ZipArchive::Checksum::kCheck, [](auto order) {
          return order == "little" ? absl::OkStatus() : InvalidArgument("is not little-endian");
        }));
  }
  model_ = models[0];
  WEFT_ASSIGN_OR_RETURN(const Json program, ReadJson(absl::StrCat("models/", model_, ".json")));
  const Json& major = FieldOf(FieldOf(program, "schema_version"), "major");
  if (major.integer() != kSchemaMajor) {
    return InvalidArgument("has schema version ", major.Brief(), ", from PyTorch ",
                           FieldOf(program, "torch_version").Brief(), ", but Weft reads version ",
                           kSchemaMajor, "; export it with PyTorch 2.10 to 2.13",
                           major.integer() > kSchemaMajor ? ", or upgrade Weft" : "");
  }
  const Json& module = FieldOf(program, "graph_module");
  WEFT_ASSIGN_OR_RETURN(graph_, ParseExportedGraph(FieldOf(module, "graph")));
  WEFT_RETURN_IF_ERROR(AddInputs(FieldOf(module, "signature")));
  return AddOutputs(FieldOf(module, "signature"));
}

absl::StatusOr<Json> ProgramArchive::ReadJson(const std::string& name) const {
  const auto entry = zip_.entries().find(root_ + name);
  if (entry == zip_.entries().end())
    return InvalidArgument("has no ", name, "; export it with PyTorch 2.10 or later");
  if (entry->second.size > kMostJsonBytes) return InvalidArgument(name, ": is over 1 GiB");
  Json json;
  WEFT_RETURN_IF_ERROR(zip_.Read(entry->first, ZipArchive::Checksum::kCheck, [&](auto text) {
    absl::StatusOr<Json> parsed = ParseJson(text, /*first_line=*/1, kMostJsonValues);
    if (!parsed.ok()) return WithContext(parsed.status(), name);
    json = *std::move(parsed);
    return absl::OkStatus();
  }));
  return json;
}

absl::StatusOr<Json> ProgramArchive::ReadExtraJson(const std::string& name) const {
  return zip_.entries().contains(root_ + "extra/" + name) ? ReadJson("extra/" + name) : Json();
}

int64_t ProgramArchive::CountExampleStorages() const {
  // The example inputs are a nested zip archive, with a pickle and one entry for each storage.
  int64_t count = 0;
  zip_.Read(absl::StrCat(root_, "data/sample_inputs/", model_, ".pt"), ZipArchive::Checksum::kSkip,
            [&](std::string_view bytes) {
              count = ZipArchive::CountEntries(bytes, "/data/");
              return absl::OkStatus();
            })
      .IgnoreError();
  return count;
}

absl::Status ProgramArchive::AddInputs(const Json& signature) {
  using Kind = ExportedInput::Kind;
  WEFT_ASSIGN_OR_RETURN(const Json weights_file,
                        ReadJson(absl::StrCat("data/weights/", model_, "_weights_config.json")));
  WEFT_ASSIGN_OR_RETURN(
      const Json constants_file,
      ReadJson(absl::StrCat("data/constants/", model_, "_constants_config.json")));
  Payloads weights = PayloadsOf(weights_file);
  Payloads constants = PayloadsOf(constants_file);
  for (const Json& item : ListField(signature, "input_specs")) {
    if (item.object() == nullptr || item.object()->size() != 1) continue;
    const auto& [role, spec] = item.object()->front();
    const Json& argument = FieldOf(spec, "arg");
    const bool is_argument = role == "user_input";
    ExportedInput input = {.tensor = std::string(TextField(
                               is_argument ? FieldOf(argument, "as_tensor") : argument, "name"))};
    // Other inputs, such as numbers, are written into the graph already.
    const auto meta = graph_.tensors.find(input.tensor);
    if (meta == graph_.tensors.end()) continue;
    input.meta = meta->second;
    input.name = is_argument ? input.tensor : TextField(spec, role + "_name");
    input.kind = is_argument                     ? Kind::kArgument
                 : role == "parameter"           ? Kind::kParameter
                 : FlagField(spec, "persistent") ? Kind::kBuffer
                                                 : Kind::kConstant;
    if (!is_argument) {
      const bool is_weight = weights.contains(input.name);
      WEFT_RETURN_IF_ERROR(
          WithContext(FindValues((is_weight ? weights : constants)[input.name],
                                 is_weight ? "data/weights/" : "data/constants/", input),
                      input.name));
    }
    if (input.meta.scalar_type == ScalarType::kUnsupported || input.meta.depends_on_data) {
      return InvalidArgument(input.name, ": Weft takes only dense tensors of real numbers, ",
                             "with 16 bits or more if they are floats");
    }
    inputs_.push_back(std::move(input));
  }
  return absl::OkStatus();
}

absl::Status ProgramArchive::FindValues(const Json* payload, const std::string& folder,
                                        ExportedInput& input) const {
  if (payload == nullptr) return absl::OkStatus();
  if (FlagField(*payload, "use_pickle")) {
    return InvalidArgument("is pickled, as a tensor subclass is, and Weft never unpickles; ",
                           "export it as a plain tensor");
  }
  WEFT_ASSIGN_OR_RETURN(const TensorMeta stored, ParseTensorMeta(FieldOf(*payload, "tensor_meta")));
  if (stored.type() != input.meta.type()) {
    return InvalidArgument("is stored as ", stored.type().ToString(), ", but the graph has ",
                           input.meta.type().ToString());
  }
  input.meta = stored;
  input.entry = absl::StrCat(root_, folder, TextField(*payload, "path_name"));
  const auto entry = zip_.entries().find(input.entry);
  if (entry == zip_.entries().end()) return InvalidArgument("has no entry ", input.entry);
  input.has_values = static_cast<double>(entry->second.size) >= BytesNeeded(stored);
  // A tensor on the meta device, or a fake one, has an empty entry.
  if (input.has_values || entry->second.size == 0) return absl::OkStatus();
  return InvalidArgument(input.entry, " is too short for it");
}

absl::Status ProgramArchive::AddOutputs(const Json& signature) {
  const Json::Array& specs = ListField(signature, "output_specs");
  bool has_output = false;
  for (size_t i = 0; i < std::min(specs.size(), graph_.outputs.size()); ++i) {
    if (const Json* update = specs[i].Find("buffer_mutation"))
      buffer_updates_[std::string(TextField(*update, "buffer_name"))] = graph_.outputs[i];
    if (const Json* update = specs[i].Find("parameter_mutation"))
      buffer_updates_[std::string(TextField(*update, "parameter_name"))] = graph_.outputs[i];
    if (specs[i].Find("user_output") != nullptr && !std::exchange(has_output, true))
      first_output_ = graph_.outputs[i];
  }
  if (!first_output_.empty()) return absl::OkStatus();
  return InvalidArgument("the module's first output must be its loss, but it is not a tensor");
}

template <typename T>
absl::Status ProgramArchive::Read(const ExportedInput& input, ShapeView view, const Window& window,
                                  std::span<T> values) const {
  const TensorMeta& meta = input.meta;
  if (!input.has_values) return InvalidArgument(input.name, ": was saved without its values");
  if (NumElements(view) != NumElements(meta.sizes) || std::ssize(values) != window.size())
    return InvalidArgument(input.name, ": cannot be read as ", ShapeToString(view));
  const bool is_dense = meta.strides == RowMajorStrides(meta.sizes);
  const auto copy = [&](std::string_view bytes) {
    const int64_t size = ScalarBytes(meta.scalar_type);
    ForEachSharedRun(Window::Whole(view), window, [&](int64_t from, int64_t to, int64_t length) {
      const int64_t together = is_dense ? length : 1;
      for (int64_t i = 0; i < length; i += together) {
        ReadScalars(meta.scalar_type, &bytes[StoredIndex(meta, from + i) * size],
                    values.subspan(to + i, together));
      }
    });
    return absl::OkStatus();
  };
  // Verifying the checksum reads the whole entry, so a rank that needs only a shard skips it.
  const bool reads_all = window.size() == NumElements(view);
  return zip_.Read(input.entry,
                   reads_all ? ZipArchive::Checksum::kCheck : ZipArchive::Checksum::kSkip, copy);
}

template absl::Status ProgramArchive::Read(const ExportedInput&, ShapeView, const Window&,
                                           std::span<float>) const;
template absl::Status ProgramArchive::Read(const ExportedInput&, ShapeView, const Window&,
                                           std::span<double>) const;

}  // namespace weft::trainer
