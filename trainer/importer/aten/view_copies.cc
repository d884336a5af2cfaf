// Each of these, such as `permute_copy`, gives the values of a view in tensors of their own.
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "trainer/importer/aten/call.h"

namespace weft::trainer {
namespace {

AtenOp CopyOfView(std::string_view view) {
  return {absl::StrCat(view, "_copy"), [name = absl::StrCat("aten.", view)](AtenCall& c) {
            AtenResults results = FindAtenOp(name)->lower(c);
            for (size_t i = results.tensors.size(); i < results.views.size(); ++i)
              results.tensors.push_back(results.views[i].read(c.Get()));
            return results.tensors;
          }};
}

const AtenOps kViewCopies({CopyOfView("view"), CopyOfView("squeeze"), CopyOfView("unsqueeze"),
                           CopyOfView("expand"), CopyOfView("permute"), CopyOfView("transpose"),
                           CopyOfView("t"), CopyOfView("slice"), CopyOfView("narrow"),
                           CopyOfView("select"), CopyOfView("split"),
                           CopyOfView("split_with_sizes"), CopyOfView("unbind"),
                           CopyOfView("diagonal"), CopyOfView("unfold"), CopyOfView("as_strided")});

}  // namespace
}  // namespace weft::trainer
