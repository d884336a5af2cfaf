#include "trainer/data/readers/json_lines.h"

#include "autograd/base/status.h"
#include "trainer/data/readers/csv.h"
#include "trainer/data/readers/duckdb.h"
#include "trainer/data/readers/json_array.h"
#include "trainer/data/readers/json_lines_writer.h"
#include "trainer/data/readers/parquet.h"
#include "trainer/data/readers/read_ahead.h"

namespace weft::trainer {

absl::Status ReadJsonLines(const DataFile& file, TextSink sink, ReadProgress& progress) {
  if (file.syntax == RowSyntax::kJsonLines)
    return ReadTextBlocks(file.path, file.format.encoding, sink, &progress);
  WEFT_RETURN_IF_ERROR(WithContext(LoadDuckDb(), file.path));
  const auto read = [&](TextSink ahead) {
    JsonLinesWriter out(ahead, progress);
    WEFT_RETURN_IF_ERROR(file.syntax == RowSyntax::kCsv       ? ReadCsv(file, out)
                         : file.syntax == RowSyntax::kParquet ? ReadParquet(file, out)
                                                              : ReadJsonArray(file, out));
    return out.Flush();
  };
  return ReadAhead(read, sink);
}

}  // namespace weft::trainer
