#include "trainer/data/readers/duckdb.h"

#include <array>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "autograd/base/status.h"
#include "runtime/shared_library.h"
#include "trainer/io/path.h"

namespace weft::trainer {
namespace {

constexpr std::string_view kDescriptors = "/proc/self/fd/";

// A release archive uses only its own copy, or the host's, and not that of the build it came from.
std::string LibraryFile() {
  const std::string program = RealPath("/proc/self/exe");
  const bool is_archive = IsFolder(JoinPath(FolderOf(FolderOf(program)), "licences"));
  return is_archive ? "libduckdb.so" : WEFT_DUCKDB_PATH;
}

// The part of DuckDB's C API that is used, which is stable within version 1. The library's package
// has no header. A function that returns an int returns 0 for success.
struct DuckDbApi {
  using Handle = void*;
  struct Result {
    std::array<uint64_t, 6> opaque;
  };
  struct String {
    std::array<uint64_t, 2> opaque;
  };

  runtime::SharedLibrary library{"DuckDB", {LibraryFile()}};
  int (*create_config)(Handle*) = library.Find("duckdb_create_config");
  int (*set_config)(Handle, const char*, const char*) = library.Find("duckdb_set_config");
  void (*destroy_config)(Handle*) = library.Find("duckdb_destroy_config");
  int (*open)(const char*, Handle*, Handle, char**) = library.Find("duckdb_open_ext");
  int (*connect)(Handle, Handle*) = library.Find("duckdb_connect");
  void (*disconnect)(Handle*) = library.Find("duckdb_disconnect");
  int (*query)(Handle, const char*, Result*) = library.Find("duckdb_query");
  int (*prepare)(Handle, const char*, Handle*) = library.Find("duckdb_prepare");
  const char* (*prepare_error)(Handle) = library.Find("duckdb_prepare_error");
  void (*destroy_prepare)(Handle*) = library.Find("duckdb_destroy_prepare");
  int (*execute)(Handle, Result*) = library.Find("duckdb_execute_prepared_streaming");
  const char* (*result_error)(Result*) = library.Find("duckdb_result_error");
  uint64_t (*column_count)(Result*) = library.Find("duckdb_column_count");
  void (*destroy_result)(Result*) = library.Find("duckdb_destroy_result");
  Handle (*fetch_chunk)(Result) = library.Find("duckdb_fetch_chunk");
  void (*destroy_chunk)(Handle*) = library.Find("duckdb_destroy_data_chunk");
  uint64_t (*chunk_size)(Handle) = library.Find("duckdb_data_chunk_get_size");
  Handle (*chunk_vector)(Handle, uint64_t) = library.Find("duckdb_data_chunk_get_vector");
  String* (*vector_data)(Handle) = library.Find("duckdb_vector_get_data");
  uint64_t* (*vector_validity)(Handle) = library.Find("duckdb_vector_get_validity");
  bool (*row_is_valid)(uint64_t*, uint64_t) = library.Find("duckdb_validity_row_is_valid");
  const char* (*string_data)(String*) = library.Find("duckdb_string_t_data");
  uint32_t (*string_length)(String) = library.Find("duckdb_string_t_length");
};

const DuckDbApi& Api() {
  static const auto* const api = new DuckDbApi;
  return *api;
}

absl::StatusOr<DuckDbApi::Handle> OpenDatabase() {
  const DuckDbApi& api = Api();
  if (!api.library.status().ok()) {
    return InvalidArgument(
        "Parquet, CSV and JSON arrays need DuckDB, which the slim archive leaves out; use the full "
        "archive (//trainer:dist), or convert the file to JSONL (",
        api.library.status().message(), ")");
  }
  // One thread reads faster than all the others tokenize, and keeps memory small.
  constexpr auto kSettings = std::to_array<std::pair<const char*, const char*>>({
      {"threads", "1"},
      {"memory_limit", "4GiB"},
      {"temp_directory", ""},
      {"enable_external_file_cache", "false"},
      {"autoinstall_known_extensions", "false"},
      {"autoload_known_extensions", "false"},
  });
  // DuckDB follows a descriptor's link before it checks, so all local paths must be allowed.
  const char* const confine =
      "SET allowed_directories = ['/']; SET enable_external_access = false; "
      "SET lock_configuration = true";
  DuckDbApi::Handle config = nullptr;
  DuckDbApi::Handle database = nullptr;
  DuckDbApi::Handle connection = nullptr;
  bool ok = api.create_config(&config) == 0;
  for (const auto& [name, value] : kSettings) ok = ok && api.set_config(config, name, value) == 0;
  ok = ok && api.open(nullptr, &database, config, nullptr) == 0 &&
       api.connect(database, &connection) == 0 && api.query(connection, confine, nullptr) == 0;
  api.disconnect(&connection);
  api.destroy_config(&config);
  if (!ok) return absl::UnavailableError("cannot start DuckDB; Weft needs version 1.5");
  return database;
}

// In memory and empty. It lasts for the process, since opening one takes longer than a small file.
const absl::StatusOr<DuckDbApi::Handle>& Database() {
  static const auto* const database = new absl::StatusOr<DuckDbApi::Handle>(OpenDatabase());
  return *database;
}

}  // namespace

absl::Status LoadDuckDb() { return Database().status(); }

std::string SqlString(std::string_view text) {
  return absl::StrCat("'", absl::StrReplaceAll(text, {{"'", "''"}}), "'");
}

std::string SqlPath(const Descriptor& file) {
  return SqlString(absl::StrCat(kDescriptors, file.get()));
}

struct Query::State {
  struct Column {
    DuckDbApi::String* strings;
    uint64_t* validity;
  };

  ~State() {
    api.destroy_chunk(&chunk);
    api.destroy_result(&result);
    api.destroy_prepare(&statement);
    api.disconnect(&connection);
  }

  const DuckDbApi& api = Api();
  DuckDbApi::Handle connection = nullptr;
  DuckDbApi::Handle statement = nullptr;
  DuckDbApi::Result result{};
  DuckDbApi::Handle chunk = nullptr;  // Up to 2,048 rows.
  std::vector<Column> columns;
  uint64_t chunk_rows = 0;
  uint64_t row = 0;
};

absl::StatusOr<Query> Query::Start(const std::string& sql) {
  WEFT_RETURN_IF_ERROR(LoadDuckDb());
  const auto state = std::make_shared<State>();
  const DuckDbApi& api = state->api;
  if (api.connect(*Database(), &state->connection) != 0)
    return absl::UnavailableError("cannot connect to DuckDB");
  if (api.prepare(state->connection, sql.c_str(), &state->statement) != 0)
    return InvalidArgument(absl::NullSafeStringView(api.prepare_error(state->statement)));
  if (api.execute(state->statement, &state->result) != 0)
    return InvalidArgument(absl::NullSafeStringView(api.result_error(&state->result)));
  state->columns.resize(api.column_count(&state->result));
  return Query(state);
}

absl::StatusOr<bool> Query::Next() {
  State& state = *state_;
  const DuckDbApi& api = state.api;
  for (++state.row; state.row >= state.chunk_rows; state.row = 0) {
    api.destroy_chunk(&state.chunk);
    state.chunk = api.fetch_chunk(state.result);
    if (state.chunk == nullptr) {
      if (const char* error = api.result_error(&state.result)) return InvalidArgument(error);
      return false;
    }
    state.chunk_rows = api.chunk_size(state.chunk);
    for (size_t i = 0; i < state.columns.size(); ++i) {
      DuckDbApi::Handle vector = api.chunk_vector(state.chunk, i);
      state.columns[i] = {api.vector_data(vector), api.vector_validity(vector)};
    }
  }
  return true;
}

size_t Query::num_columns() const { return state_->columns.size(); }

std::optional<std::string_view> Query::cell(size_t column) const {
  const DuckDbApi& api = state_->api;
  const auto [strings, validity] = state_->columns[column];
  if (!api.row_is_valid(validity, state_->row)) return std::nullopt;
  DuckDbApi::String& string = strings[state_->row];
  return std::string_view(api.string_data(&string), api.string_length(string));
}

std::string CauseOf(const absl::Status& error) {
  std::string cause(error.message().substr(0, error.message().find('\n')));
  if (const size_t label = cause.find("Error: "); label != cause.npos) cause.erase(0, label + 7);
  // The path stands in quotes, after a space.
  if (const size_t path = cause.find(kDescriptors); path != cause.npos && path >= 2) {
    const size_t end = cause.find_first_not_of("0123456789", path + kDescriptors.size());
    cause.erase(path - 2, end == cause.npos ? end : end + 3 - path);
  }
  return std::string(absl::StripAsciiWhitespace(cause.substr(0, 200)));
}

}  // namespace weft::trainer
