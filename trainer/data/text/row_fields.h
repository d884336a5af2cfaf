// Finds the fields of a row under the names that Weft reads, however its file spells or stores
// them.
#pragma once

#include <cstdint>
#include <string_view>

#include "trainer/config/data_format.h"
#include "trainer/io/json.h"

namespace weft::trainer {

// A field in any letter case, or in camelCase. Null counts as absent: exporters write it for what a
// row lacks.
const Json* Column(const Json& object, std::string_view name);

// Ends an error that asks for a field to be removed.
inline constexpr std::string_view kHowToIgnoreField =
    R"( (to ignore a field, map it to "" in data.fields))";

// A set of kMappableFields, as one bit for each.
using FieldSet = uint32_t;
FieldSet FieldBit(std::string_view name);

// Gives the fields that `names` maps Weft's names, and removes those that it maps to "". A name may
// be a path, such as "answers.text.0". Adds to `found` the mapped fields that the row has.
Json RenameFields(const Json& row, const FieldNames& names, FieldSet& found);

// A table's cells are all text. This reads those that are not meant as text, such as `messages` and
// `weight`, as JSON.
Json ParseCells(const Json& row);

// The list or object that a string spells, as tables store one. Any other value is unchanged.
Json ParsedIfJson(const Json& value);

}  // namespace weft::trainer
