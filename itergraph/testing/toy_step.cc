#include "itergraph/testing/toy_step.h"

#include <ranges>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "autograd/testing/meaning.h"

namespace weft::itergraph {
namespace {

class ToyWriter {
 public:
  explicit ToyWriter(const ToyStep& toy)
      : toy_(toy), shard_(toy.zero > 0 ? "f32[4,4]<dp, _>" : "f32[4,4]") {
    for (int i = 1; i <= std::ssize(toy.layers); ++i) declared_.push_back(i);
  }

  std::string Text() && {
    Line("mesh [dp=2]\npartitioned\n%x = input : f32[4,4]<dp, _>");
    Line("%lr = input : f32[]\n%step = input : i32[]");
    for (const int i : declared_) {
      Line("%w$0 = parameter : $1", i, toy_.zero == 3 ? shard_ : "f32[4,4]");
      for (const char* moment : {"mean", "variance"})
        Line("%w$0.$1 = state : $2 $3", i, moment, shard_, toy_.offload ? "offloaded" : "");
    }
    ForwardAndBackward();
    Norm();
    for (const int i : declared_) {
      if (toy_.zero == 1) Line("%s$0 = assemble %w$0 in update : $1", i, shard_);
      if (toy_.offload) UpdateOffloaded(i);
    }
    if (!toy_.offload) Update(declared_, "%w$0.$1");
    for (const int i : declared_) {
      if (toy_.zero == 1) {
        Line("%a$0 = all_gather %n$0 in update : f32[4,4]", i);
        Line("%whole$0 = wait %a$0 in update : f32[4,4]", i);
      }
      Line("update %w$0 = %$1$0", i, toy_.zero == 1 ? "whole" : "n");
      for (const char* moment : {"mean", "variance"})
        Line("update %w$0.$1 = %$2$1$0", i, moment, toy_.offload ? "stored_" : "");
    }
    Line("output loss = %loss\noutput norm = %norm");
    return std::move(text_);
  }

 private:
  template <typename... Args>
  void Line(const std::string& format, const Args&... args) {
    absl::SubstituteAndAppend(&text_, format, args...);
    text_ += '\n';
  }

  void ForwardAndBackward() {
    std::vector<std::string> activations = {"x"};
    for (const int i : toy_.layers) {
      if (toy_.zero == 3) Line("%a$0 = all_gather %w$0\n%whole$0 = wait %a$0", i);
      Line("%h$0 = matmul %$1, %$2 : f32[4,4]<dp, _>", i, activations.back(), Weight(i));
      activations.push_back(absl::StrCat("h", i));
    }
    Line("%loss = sum_squares %$0 : f32[]<| sum dp>", activations.back());
    std::string incoming = activations.back();
    for (const int i : toy_.layers | std::views::reverse) {
      activations.pop_back();
      Line("%g$0 = matmul %$1, %$2 (transpose_a=true) in backward : f32[4,4]<_, _ | sum dp>", i,
           activations.back(), incoming);
      if (activations.size() == 1) break;
      Line("%d$0 = matmul %$1, %$2 (transpose_b=true) in backward : f32[4,4]<dp, _>", i, incoming,
           Weight(i));
      incoming = absl::StrCat("d", i);
    }
  }

  void Norm() {
    for (const int i : declared_) {
      Line("%r$0 = $1 %g$0 in update : $2", i, toy_.zero > 0 ? "reduce_scatter" : "all_reduce",
           shard_);
      Line("%sum$0 = wait %r$0 in update : $1", i, shard_);
    }
    const std::string scalar = toy_.zero > 0 ? "f32[]<| sum dp>" : "f32[]";
    std::string total = "q1";
    for (const int i : declared_) Line("%q$0 = sum_squares %sum$0 in update : $1", i, scalar);
    for (int i = 2; i <= std::ssize(declared_); total = absl::StrCat("t", i++))
      Line("%t$0 = add %$1, %q$0 in update : $2", i, total, scalar);
    if (toy_.zero > 0) {
      Line("%global = all_reduce %$0 in update\n%squares = wait %global in update", total);
      total = "squares";
    }
    Line("%norm = sqrt %$0 in update", total);
    if (toy_.clip) Line("%one = constant (values=[1]) in update");
    Line(toy_.clip ? "%scale = div %one, %norm in update"
                   : "%scale = constant (values=[1]) in update");
  }

  void Update(const std::vector<int>& layers, const std::string& moment_format) {
    std::string results, operands;
    for (const int i : layers) {
      absl::StrAppend(&results, results.empty() ? "" : ", ", "%n", i);
      absl::StrAppend(&operands, toy_.zero == 1 ? ", %s" : ", %w", i);
    }
    for (const int i : layers) absl::StrAppend(&operands, ", %sum", i);
    for (const char* moment : {"mean", "variance"}) {
      for (const int i : layers) {
        absl::StrAppend(&results, ", %", moment, i);
        absl::SubstituteAndAppend(&operands, ", " + moment_format, i, moment);
      }
    }
    std::string types = shard_;
    for (size_t i = 1; i < 3 * layers.size(); ++i) absl::StrAppend(&types, ", ", shard_);
    Line("$0 = adamw %lr, %scale, %step$1 (beta1=0.9, beta2=0.95, eps=0.001) in update : $2",
         results, operands, types);
  }

  void UpdateOffloaded(int i) {
    for (const char* moment : {"mean", "variance"}) {
      Line("%in_$1$0 = reload %w$0.$1 in update : $2", i, moment, shard_);
      Line("%old_$1$0 = wait %in_$1$0 in update : $2", i, moment, shard_);
    }
    Update({i}, "%old_$1$0");
    for (const char* moment : {"mean", "variance"}) {
      Line("%out_$1$0 = offload %$1$0 in update : $2 offloaded", i, moment, shard_);
      Line("%stored_$1$0 = wait %out_$1$0 in update : $2 offloaded", i, moment, shard_);
    }
  }

  std::string Weight(int i) const { return absl::StrCat(toy_.zero == 3 ? "whole" : "w", i); }

  const ToyStep& toy_;
  std::string shard_;
  std::vector<int> declared_;
  std::string text_;
};

}  // namespace

std::unique_ptr<Graph> Build(const ToyStep& toy) {
  return autograd::MustParse(ToyWriter(toy).Text());
}

}  // namespace weft::itergraph
