// einsum and tensordot, as a product of two operands at a time, from the left.
#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "autograd/ops/ops.h"
#include "autograd/ops/shapes.h"
#include "trainer/importer/aten/call.h"
#include "trainer/importer/aten/support.h"

namespace weft::trainer {
namespace {

// A tensor with a letter for each axis. The axes under "..." get the character codes 1, 2 and so
// on, counting from the last of them, so that they line up as in broadcasting.
struct Lettered {
  Tensor tensor;
  std::string letters;
};

bool HasLetter(std::string_view letters, char letter) {
  return letters.find(letter) != std::string_view::npos;
}

// Those of `letters` that are, or are not, among `others`.
std::string LettersIn(std::string letters, std::string_view others, bool are_in = true) {
  std::erase_if(letters, [&](char letter) { return HasLetter(others, letter) != are_in; });
  return letters;
}

std::string WithEllipsisSpelled(std::string letters, int rank) {
  const size_t dots = letters.find("...");
  if (dots == std::string::npos) return letters;
  std::string axes;
  for (int axis = rank - static_cast<int>(letters.size()) + 3; axis > 0; --axis)
    axes += static_cast<char>(axis);
  return letters.replace(dots, 3, axes);
}

Tensor InOrder(const Lettered& x, std::string_view letters) {
  Shape order;
  for (const char letter : letters) order.push_back(static_cast<int64_t>(x.letters.find(letter)));
  return Permuted(x.tensor, order);
}

// Sums over the letters that are not `needed`. A repeated letter takes the diagonal.
Lettered Simplified(const Lettered& x, std::string_view needed) {
  Lettered result = {x.tensor};
  Shape summed;
  const int rank = static_cast<int>(x.letters.size());
  for (int axis = 0; axis < rank; ++axis) {
    const int first = static_cast<int>(x.letters.find(x.letters[axis]));
    if (first < axis) {
      const Tensor along = IotaAlong(x.tensor.builder(), x.tensor.dim(axis), axis, rank);
      const Tensor across = IotaAlong(x.tensor.builder(), x.tensor.dim(axis), first, rank);
      result.tensor = WhereOrZero(Equal(along, across), result.tensor);
    }
    if (first < axis || !HasLetter(needed, x.letters[axis])) {
      summed.push_back(axis);
    } else {
      result.letters += x.letters[axis];
    }
  }
  if (!summed.empty()) result.tensor = Sum(result.tensor, summed);
  return result;
}

Lettered Contracted(Lettered a, Lettered b, const std::string& needed) {
  a = Simplified(a, needed + b.letters);
  b = Simplified(b, needed + a.letters);
  const std::string shared = LettersIn(a.letters, b.letters);
  // Weft has no matrix product of integers, so their letters are all kept, and summed later.
  const std::string& kept = IsFloat(a.tensor.dtype()) ? needed : shared;
  const std::string batch = LettersIn(shared, kept);
  const std::string inner = LettersIn(shared, kept, /*are_in=*/false);
  const std::string rows = LettersIn(a.letters, shared, /*are_in=*/false);
  const std::string columns = LettersIn(b.letters, shared, /*are_in=*/false);
  // Use transpose_b unless b is already in order, so that a weight seldom needs a transposed copy.
  const bool transpose_b = b.letters != batch + inner + columns;
  const Tensor left = InOrder(a, batch + rows + inner);
  const Tensor right = InOrder(b, batch + (transpose_b ? columns + inner : inner + columns));
  if (inner.empty()) {
    const ShapeView shape = right.shape();
    const size_t split = std::min(batch.size(), shape.size());
    const Tensor wide = Reshape(left, Join(left.shape(), Shape(columns.size(), 1)));
    return {wide * Reshape(right,
                           Join(shape.first(split), Shape(rows.size(), 1), shape.subspan(split))),
            batch + rows + columns};
  }
  return {Product(left, right, {std::ssize(batch), std::ssize(inner), false, transpose_b}),
          batch + rows + columns};
}

Tensor Einsum(AtenCall& c, std::vector<Lettered> operands, const std::string& result) {
  // An axis of extent 1 broadcasts against a longer one, as if the operand lacked it.
  std::map<char, int64_t> extents;
  for (const auto& [tensor, letters] : operands) {
    if (!tensor || tensor.rank() != std::ssize(letters)) return c.Refuse("with this equation");
    for (int axis = 0; axis < tensor.rank(); ++axis) {
      if (tensor.dim(axis) != 1) extents[letters[axis]] = tensor.dim(axis);
    }
  }
  for (auto& [tensor, letters] : operands) {
    Shape shape = tensor.shape();
    for (int axis = tensor.rank(); axis-- > 0;) {
      if (shape[axis] != 1 || !extents.contains(letters[axis])) continue;
      shape.erase(shape.begin() + axis);
      letters.erase(axis, 1);
    }
    tensor = Reshape(Converted(tensor, ForArithmetic(c.ResultType().dtype)), shape);
  }
  Lettered so_far = operands[0];
  for (size_t i = 1; i < operands.size(); ++i) {
    std::string needed = result;
    for (size_t later = i + 1; later < operands.size(); ++later) needed += operands[later].letters;
    so_far = Contracted(so_far, operands[i], needed);
  }
  return c.Within32Bits(InOrder(Simplified(so_far, result), result));
}

Tensor EinsumOfEquation(AtenCall& c) {
  c.Ignore({"path"});
  std::string equation(c.Text("equation", ""));
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  const std::string left = equation.substr(0, arrow);
  std::vector<Lettered> operands;
  size_t start = 0;
  for (const Tensor tensor : c.List("tensors")) {
    const size_t end = std::min(left.find(',', start), left.size());
    operands.push_back(
        {tensor, WithEllipsisSpelled(left.substr(start, end - start), tensor.rank())});
    start = std::min(end + 1, left.size());
  }
  if (operands.empty()) return c.Refuse("without operands");
  // With no arrow, the result has "..." and then the letters that stand once, sorted.
  std::string result = arrow == std::string::npos ? "..." : equation.substr(arrow + 2);
  for (char letter = 'A'; arrow == std::string::npos && letter <= 'z'; ++letter) {
    if (std::ranges::count(left, letter) == 1) result += letter;
  }
  return Einsum(c, std::move(operands), WithEllipsisSpelled(result, c.ResultType().rank()));
}

Tensor TensorDot(AtenCall& c) {
  Lettered a = {c.Get()};
  Lettered b = {c.Get("other")};
  for (int axis = 0; axis < a.tensor.rank(); ++axis) a.letters += static_cast<char>('a' + axis);
  for (int axis = 0; axis < b.tensor.rank(); ++axis) b.letters += static_cast<char>('A' + axis);
  const Shape of_a = c.Ints("dims_self");
  const Shape of_b = c.Ints("dims_other");
  for (size_t i = 0; i < std::min(of_a.size(), of_b.size()); ++i) {
    const absl::StatusOr<int> in_a = CheckAxis(of_a[i], a.tensor.rank());
    const absl::StatusOr<int> in_b = CheckAxis(of_b[i], b.tensor.rank());
    if (!in_a.ok() || !in_b.ok()) return c.Refuse("with these axes");
    b.letters[*in_b] = a.letters[*in_a];
  }
  return Einsum(c, {a, b},
                LettersIn(a.letters, b.letters, /*are_in=*/false) +
                    LettersIn(b.letters, a.letters, /*are_in=*/false));
}

const AtenOps kEinsums({{"einsum", EinsumOfEquation}, {"tensordot", TensorDot}});

}  // namespace
}  // namespace weft::trainer
