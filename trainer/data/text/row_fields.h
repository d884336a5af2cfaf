// Finds the fields of a row under the names that Weft reads, however its file spells or stores
// them.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "absl/status/status.h"
#include "trainer/config/data_format.h"
#include "trainer/data/data_file.h"
#include "trainer/io/json.h"

namespace weft::trainer {

// A field in any letter case, or in camelCase. Null counts as absent: exporters write it for what a
// row lacks.
const Json* Column(const Json& object, std::string_view name);

// Ends an error that asks for a field to be removed.
inline constexpr std::string_view kHowToIgnoreField =
    R"( (to ignore a field, map it to "" in data.fields))";

inline constexpr auto kReasoningNames =
    std::to_array<std::string_view>({"reasoning_content", "reasoning", "thinking", "thought"});

// A set of kMappableFields, as one bit for each.
using FieldSet = uint32_t;
FieldSet FieldBit(std::string_view name);

// Whether `names` reads one of Weft's fields from one of the file's.
bool IsMapped(std::string_view name, const FieldNames& names);

// Gives the fields that `names` maps Weft's names, and removes those that it maps to "". A name may
// be a path, such as "answers.text.0". Adds to `found` the mapped fields that the row has.
Json RenameFields(const Json& row, const FieldNames& names, FieldSet& found);

// A mapped field may be missing from some rows. If it is missing from all, its name is mistyped.
// `found` has for each file the mapped fields of its rows, or nothing if it has no rows.
absl::Status CheckMappedFieldsExist(DataFiles files,
                                    std::span<const std::optional<FieldSet>> found);

// A table's cells are all text. This reads those that are not meant as text, such as `messages` and
// `weight`, as JSON.
Json ParseCells(const Json& row);

// A table stores a column of answers such as 4 as integers. Any other value is unchanged: a
// fraction has several spellings.
Json TextIfInteger(const Json& value);

// The list or object that a string spells, as tables store one. Any other value is unchanged.
Json ParsedIfJson(const Json& value);

}  // namespace weft::trainer
