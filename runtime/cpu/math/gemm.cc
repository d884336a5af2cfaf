#include "runtime/cpu/math/gemm.h"

#include <algorithm>
#include <array>

#include "glog/logging.h"
#include "runtime/cpu/math/prefetcher.h"

namespace weft::runtime {
namespace {

using Block = GemmPlan::Block;
using Destination = GemmPlan::Destination;

// One product, for one member of the batch. With an epilogue it has no addend and no c.
struct Product {
  Factor a;
  Factor b;
  ConstAnyMatrix addend;
  AnyMatrix c;
};

Product ProductOf(const GemmShape& shape, DType dtype, int64_t member, const void* a,
                  const void* b) {
  const auto factor = [&](const void* data, DType type, int64_t count, bool depth_first) -> Factor {
    const ConstAnyMatrix matrix = {data, depth_first ? count : shape.k, type};
    return {matrix.From(0, member * count * shape.k), depth_first};
  };
  return {.a = factor(a, dtype, shape.m, shape.transpose_a),
          .b = factor(b, shape.narrow_b ? DType::kBF16 : dtype, shape.n, !shape.transpose_b)};
}

void Prefetch(Prefetcher& prefetcher, Factor factor, Range indices, Range depths) {
  const ConstAnyMatrix block = factor.From(indices.begin, depths.begin).matrix;
  factor.depth_first ? prefetcher.Add(block, depths.size(), indices.size())
                     : prefetcher.Add(block, indices.size(), depths.size());
}

// Runs the loops that gemm_plan.h describes, for one task and one member of the batch.
class TaskRunner {
 public:
  // Gets a block of the products' finished sums, unless they went into a float32 result.
  using Finish = absl::FunctionRef<void(const Block&, Range rows, absl::Span<const Matrix> sums)>;

  TaskRunner(const GemmPlan& plan, const GemmPlan::Task& task, GemmPlan::Scratch scratch,
             absl::Span<const Product> products, absl::Span<const ConstAnyMatrix> touched,
             Finish finish)
      : plan_(plan),
        kernel_(plan.kernel()),
        task_(task),
        scratch_(scratch),
        products_(products),
        touched_(touched),
        finish_(finish) {}

  void Run() const {
    if (task_.rows.size() == 0) return;
    for (Step step = StepOf(plan_.FirstBlock(task_)); step.columns.size() > 0;) {
      const Step next = StepOf(plan_.NextBlock(task_, step));
      plan_.shape(0).m == 1 ? MultiplySingleRow(step) : MultiplyBlock(step, next);
      step = next;
    }
  }

 private:
  // A block, with the values that all of its strips need, computed once.
  struct Step : Block {
    bool is_last_pass;
    std::array<Range, kMostProducts> depths;
    // Where each product starts in the packed operands.
    std::array<int64_t, kMostProducts> first_words;
  };

  Step StepOf(const Block& block) const {
    Step step = {block, plan_.IsLastPass(block)};
    for (int64_t i = block.products.begin, words = 0; i < block.products.end; ++i) {
      step.depths[i] = plan_.Depths(task_, i, block.pass);
      step.first_words[i] = words;
      words += kernel_.PackedWords(step.depths[i].size());
    }
    return step;
  }

  Range StripAt(int64_t row) const {
    return {row, std::min(row + kernel_.strip_rows, task_.rows.end)};
  }

  float* Panels(const Step& step, int64_t i) const {
    return scratch_.panels + (step.first_words[i] * plan_.block_columns());
  }

  Matrix PackedA(const Step& step, int64_t i, Range rows) const {
    return scratch_.a.From(plan_.keeps_a() ? rows.begin - task_.rows.begin : 0,
                           step.first_words[i]);
  }

  Matrix Sums(const Step& step, int64_t i, Range rows) const {
    const bool stacked = plan_.destination() == Destination::kEpilogue;
    const Matrix sums = scratch_.sums.From(stacked ? i * plan_.sums_rows() : 0, 0);
    return plan_.keeps_sums() ? sums.From(rows.begin - task_.rows.begin, step.offset) : sums;
  }

  bool RepeatsA(const Step& step, int64_t i) const {
    return i > step.products.begin &&
           products_[i].a.matrix.data == products_[i - 1].a.matrix.data &&
           products_[i].a.depth_first == products_[i - 1].a.depth_first &&
           plan_.shape(i).k == plan_.shape(i - 1).k;
  }

  // Whether an earlier block of this pass has left `a` packed.
  bool FindsAPacked(const Step& step, int64_t i) const {
    return plan_.keeps_a() && step.offset > 0 && products_[i].a.depth_first;
  }

  ConstMatrix StripOfA(const Step& step, int64_t i, Range rows) const {
    const Factor a = products_[i].a.From(rows.begin, step.depths[i].begin);
    const int64_t depth = step.depths[i].size();
    if (const auto in_place = kernel_.InPlace(a, rows.size(), depth)) return *in_place;
    const Matrix packed = PackedA(step, i, rows);
    if (!FindsAPacked(step, i)) kernel_.pack_rows(a, rows.size(), depth, packed);
    return packed;
  }

  // Prefetches all that a strip will read and write, except b.
  void PrefetchStrip(Prefetcher& prefetcher, const Step& step, Range rows) const {
    const auto add = [&](ConstAnyMatrix matrix) {
      prefetcher.Add(matrix.From(rows.begin, step.columns.begin), rows.size(), step.columns.size());
    };
    for (int64_t i = step.products.begin; i < step.products.end; ++i) {
      const Product& product = products_[i];
      if (!RepeatsA(step, i)) {
        if (plan_.keeps_a() && product.a.depth_first) {
          const Matrix packed = PackedA(step, i, rows);
          prefetcher.Add({packed.data, packed.stride}, rows.size(),
                         kernel_.Words(step.depths[i].size()));
        }
        if (!FindsAPacked(step, i)) Prefetch(prefetcher, product.a, rows, step.depths[i]);
      }
      if (plan_.keeps_sums()) {
        const Matrix sums = Sums(step, i, rows);
        prefetcher.Add({sums.data, sums.stride}, rows.size(), step.columns.size());
      }
      const bool in_result = plan_.destination() == Destination::kFloat32;
      if (in_result || step.is_last_pass) add(product.c);
      if ((in_result ? step.pass == 0 : step.is_last_pass) && product.addend.data != product.c.data)
        add(product.addend);
    }
    if (step.is_last_pass) std::ranges::for_each(touched_, add);
  }

  // Prefetches one of `shares` parts of a block of b. Each part is a run of whole rows as b is
  // stored.
  void PrefetchB(Prefetcher& prefetcher, const Step& step, int64_t shares, int64_t share) const {
    for (int64_t i = step.products.begin; i < step.products.end; ++i) {
      Range columns = step.columns;
      Range depths = step.depths[i];
      Range& cut = products_[i].b.depth_first ? depths : columns;
      const Range part = EvenPart(cut.size(), 1, shares, share);
      cut = {cut.begin + part.begin, cut.begin + part.end};
      Prefetch(prefetcher, products_[i].b, columns, depths);
    }
  }

  void MultiplyBlock(const Step& step, const Step& next) const {
    for (int64_t i = step.products.begin; i < step.products.end; ++i) {
      kernel_.pack_panels(products_[i].b.From(step.columns.begin, step.depths[i].begin),
                          step.columns.size(), step.depths[i].size(), Panels(step, i));
    }
    const int64_t strips = CeilDiv(task_.rows.size(), kernel_.strip_rows);
    for (int64_t strip = 0; strip < strips; ++strip) {
      const Range rows = StripAt(task_.rows.begin + (strip * kernel_.strip_rows));
      Prefetcher prefetcher;
      strip + 1 < strips ? PrefetchStrip(prefetcher, step, StripAt(rows.end))
                         : PrefetchStrip(prefetcher, next, StripAt(task_.rows.begin));
      PrefetchB(prefetcher, next, strips, strip);
      MultiplyStrip(step, rows, prefetcher);
    }
  }

  void MultiplyStrip(const Step& step, Range rows, Prefetcher& prefetcher) const {
    PackedProduct packed = {.rows = rows.size(), .columns = step.columns.size()};
    for (int64_t i = step.products.begin; i < step.products.end; ++i) {
      if (!RepeatsA(step, i)) packed.a = StripOfA(step, i, rows);
      packed.depth = step.depths[i].size();
      packed.panels = Panels(step, i);
      packed.c = Sums(step, i, rows);
      if (plan_.destination() == Destination::kFloat32) {
        const AnyMatrix c = products_[i].c.From(rows.begin, step.columns.begin);
        MultiplyIntoResult(
            packed, step.pass > 0 ? c : products_[i].addend.From(rows.begin, step.columns.begin), c,
            prefetcher);
        return;
      }
      if (step.pass > 0) packed.addend = packed.c;
      kernel_.multiply(packed, prefetcher);
    }
    if (step.is_last_pass) FinishStrip(step, rows);
  }

  // Whole tiles are written straight to c. Others go through the scratch at `packed.c`.
  void MultiplyIntoResult(PackedProduct packed, ConstAnyMatrix addend, AnyMatrix c,
                          Prefetcher& prefetcher) const {
    if (packed.rows % kernel_.row_grain == 0 && packed.columns % kernel_.panel == 0 &&
        (addend.data == nullptr || addend.dtype == DType::kF32)) {
      packed.addend = addend.As<float>();
      packed.c = c.As<float>();
      kernel_.multiply(packed, prefetcher);
      return;
    }
    kernel_.multiply(packed, prefetcher);
    kernel_.store(packed.rows, packed.columns, packed.c, addend, c);
  }

  void MultiplySingleRow(const Step& step) const {
    for (int64_t i = step.products.begin; i < step.products.end; ++i) {
      const Range depths = step.depths[i];
      kernel_.multiply_row(products_[i].a.From(0, depths.begin).matrix.data,
                           products_[i].b.From(step.columns.begin, depths.begin),
                           step.columns.size(), depths.size(), Sums(step, i, task_.rows).data);
    }
    FinishStrip(step, task_.rows);
  }

  void FinishStrip(const Step& step, Range rows) const {
    std::array<Matrix, kMostProducts> sums;
    for (int64_t i = 0; i < plan_.products(); ++i) sums[i] = Sums(step, i, rows);
    finish_(step, rows, absl::MakeSpan(sums.data(), plan_.products()));
  }

  const GemmPlan& plan_;
  const Microkernel& kernel_;
  const GemmPlan::Task& task_;
  const GemmPlan::Scratch scratch_;
  const absl::Span<const Product> products_;
  const absl::Span<const ConstAnyMatrix> touched_;
  const Finish finish_;
};

// Calls body(worker, task, member) for each task and each of its members of the batch.
template <typename Body>
void ForEachMember(ThreadPool& pool, const GemmPlan& plan, Body body) {
  pool.ForEachTask(plan.tasks(), [&](int worker, int64_t index) {
    const MicrokernelScope scope(plan.kernel());
    const GemmPlan::Task task = plan.task(index);
    for (int64_t member = task.members.begin; member < task.members.end; ++member)
      body(worker, task, member);
  });
}

void AddPartialResults(ThreadPool& pool, const GemmPlan& plan, void* result, void* workspace) {
  const GemmShape& shape = plan.shape(0);
  pool.ParallelFor(shape.m * shape.n, kStreamGrain, [&](int64_t begin, int64_t end) {
    const AnyMatrix c = AnyMatrix{result}.From(0, begin);
    for (int64_t share = 1; share < plan.depth_shares(); ++share)
      plan.kernel().store(1, end - begin, plan.PartialResult(share, workspace).From(0, begin), c,
                          c);
  });
}

}  // namespace

Gemm::Gemm(const Microkernel& kernel, absl::Span<const GemmShape> shapes, DType result_dtype,
           int threads)
    : plan_(kernel, shapes,
            result_dtype == DType::kF32 ? Destination::kFloat32 : Destination::kBfloat16, threads),
      result_dtype_(result_dtype) {}

void Gemm::Run(ThreadPool& pool, const void* a, absl::Span<const Arrays> products,
               void* workspace) const {
  CHECK_EQ(std::ssize(products), plan_.products());
  ForEachMember(pool, plan_, [&](int worker, const GemmPlan::Task& task, int64_t member) {
    std::array<Product, kMostProducts> views;
    for (int64_t i = 0; i < plan_.products(); ++i) {
      const GemmShape& shape = plan_.shape(i);
      const auto [b, addend, c] = products[i];
      Product& view = views[i] = ProductOf(shape, plan_.kernel().dtype, member, a, b);
      if (task.depth_share > 0) {
        view.c = {plan_.PartialResult(task.depth_share, workspace).data, shape.n};
        continue;
      }
      view.addend = ConstAnyMatrix{addend.data, addend.is_row ? 0 : shape.n, addend.dtype}.From(
          member * shape.m, 0);
      view.c = AnyMatrix{c, shape.n, result_dtype_}.From(member * shape.m, 0);
    }
    const auto store = [&](const Block& block, Range rows, absl::Span<const Matrix> sums) {
      const Product& view = views[block.products.begin];
      plan_.kernel().store(rows.size(), block.columns.size(), sums[block.products.begin],
                           view.addend.From(rows.begin, block.columns.begin),
                           view.c.From(rows.begin, block.columns.begin));
    };
    TaskRunner(plan_, task, plan_.ScratchOf(worker, workspace), views, {}, store).Run();
  });
  if (plan_.depth_shares() > 1) AddPartialResults(pool, plan_, products[0].c, workspace);
}

GemmWithEpilogue::GemmWithEpilogue(const Microkernel& kernel, absl::Span<const GemmShape> shapes,
                                   int threads)
    : plan_(kernel, shapes, Destination::kEpilogue, threads) {}

void GemmWithEpilogue::Run(ThreadPool& pool, absl::Span<const Operands> products,
                           absl::Span<const ConstAnyMatrix> touched, Epilogue epilogue,
                           void* workspace) const {
  CHECK_EQ(std::ssize(products), plan_.products());
  ForEachMember(pool, plan_, [&](int worker, const GemmPlan::Task& task, int64_t member) {
    std::array<Product, kMostProducts> views;
    for (int64_t i = 0; i < plan_.products(); ++i) {
      views[i] =
          ProductOf(plan_.shape(i), plan_.kernel().dtype, member, products[i].a, products[i].b);
    }
    const int64_t first_row = member * plan_.shape(0).m;
    std::array<ConstAnyMatrix, kMostProducts> prefetched;
    const size_t count = std::min(touched.size(), prefetched.size());
    for (size_t i = 0; i < count; ++i) prefetched[i] = touched[i].From(first_row, 0);
    const auto finish = [&](const Block& block, Range rows, absl::Span<const Matrix> sums) {
      epilogue(worker, {first_row + rows.begin, first_row + rows.end}, block.columns, sums);
    };
    TaskRunner(plan_, task, plan_.ScratchOf(worker, workspace), views,
               absl::MakeSpan(prefetched.data(), count), finish)
        .Run();
  });
}

}  // namespace weft::runtime
