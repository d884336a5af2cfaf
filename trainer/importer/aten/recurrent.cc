// LSTMs, GRUs and plain recurrent networks, unrolled over their positions.
#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "autograd/ops/ops.h"
#include "trainer/importer/aten/call.h"

namespace weft::trainer {
namespace {

// The hidden state, and for an LSTM then the cell's.
using CellState = std::vector<Tensor>;
// Gives the next state from the products of the input and of the hidden state.
using Cell = CellState (*)(Tensor from_input, Tensor from_hidden, const CellState& state);

std::vector<Tensor> Gates(Tensor x, int count) {
  return Split(x, -1, Shape(count, x.dim(-1) / count));
}

CellState LstmCell(Tensor from_input, Tensor from_hidden, const CellState& state) {
  const std::vector<Tensor> gates = Gates(from_input + from_hidden, 4);
  const Tensor kept = Sigmoid(gates[1]) * state.back();
  const Tensor admitted = Sigmoid(gates[0]);
  const Tensor cell = kept + admitted * Tanh(gates[2]);
  const Tensor shown = Sigmoid(gates[3]);
  return {shown * Tanh(cell), cell};
}

CellState GruCell(Tensor from_input, Tensor from_hidden, const CellState& state) {
  const std::vector<Tensor> x = Gates(from_input, 3);
  const std::vector<Tensor> h = Gates(from_hidden, 3);
  const Tensor candidate = Tanh(x[2] + Sigmoid(x[0] + h[0]) * h[2]);
  const Tensor kept = Sigmoid(x[1] + h[1]);
  return {candidate + kept * (state[0] - candidate)};
}

template <Tensor (*kActivation)(Tensor)>
CellState PlainCell(Tensor from_input, Tensor from_hidden, const CellState& /*state*/) {
  return {kActivation(from_input + from_hidden)};
}

Tensor Affine(Tensor x, Tensor weight, Tensor bias = {}) {
  const Tensor product = Product(x, weight, {.transpose_b = true});
  return bias ? product + bias : product;
}

// Of one layer in one direction. The last three may be absent.
struct CellWeights {
  CellState Step(Cell cell, Tensor from_input, const CellState& state) const {
    CellState next = cell(from_input, Affine(state[0], hidden, hidden_bias), state);
    if (projection) next[0] = Affine(next[0], projection);
    return next;
  }

  Tensor input, hidden, input_bias, hidden_bias, projection;
};

// Gives the hidden state at each position along `axis`, and leaves the last in `state`.
Tensor Unrolled(Cell cell, const CellWeights& weights, Tensor x, int axis, bool is_reversed,
                CellState& state) {
  // One product covers all positions. They are then separated by one split and not by a slice each,
  // whose gradients would take quadratic time.
  const int64_t length = x.dim(axis);
  std::vector<Tensor> steps =
      Split(Affine(x, weights.input, weights.input_bias), axis, Shape(length, 1));
  for (int64_t i = 0; i < length; ++i) {
    Tensor& step = steps[is_reversed ? length - 1 - i : i];
    state = weights.Step(cell, Reshape(step, {step.dim(1 - axis), step.dim(2)}), state);
    step = state[0];
  }
  return Stack(steps, axis);
}

bool AllGiven(const std::vector<Tensor>& tensors) {
  return !tensors.empty() && std::ranges::all_of(tensors, &Tensor::operator bool);
}

// The last layer's outputs, and then the final states of all layers.
std::vector<Tensor> Recurrence(AtenCall& c, Cell cell) {
  constexpr int64_t kMostSteps = 1 << 16;
  Tensor x = c.Float();
  const CellState first = c.List("hx");
  const std::vector<Tensor> parameters = c.List("params");
  const int axis = c.Flag("batch_first") ? 1 : 0;
  const int64_t directions = c.Flag("bidirectional") ? 2 : 1;
  const int64_t cells = std::clamp<int64_t>(c.Int("num_layers"), 1, kMostSteps) * directions;
  const double rate = c.Number("dropout") * c.Number("train");
  const bool has_biases = c.Flag("has_biases");
  const int64_t plain = has_biases ? 4 : 2;
  const int64_t each = std::ssize(parameters) / cells;
  if (!AllGiven(first) || !AllGiven(parameters) || each < plain)
    return {c.Refuse("with these weights")};
  if (x.dim(axis) == 0 || x.dim(axis) > kMostSteps / cells)
    return {c.Refuse("over no steps, or over more than 65,536 in all")};

  std::vector<std::vector<Tensor>> last(first.size());
  std::vector<Tensor> outputs;
  for (int64_t i = 0; i < cells; ++i) {
    const Tensor* own = &parameters[i * each];
    const CellWeights weights = {own[0], own[1], has_biases ? own[2] : Tensor(),
                                 has_biases ? own[3] : Tensor(),
                                 each > plain ? own[plain] : Tensor()};
    CellState state;
    for (const Tensor all : first) state.push_back(Select(all, 0, i));
    outputs.push_back(Unrolled(cell, weights, x, axis, /*is_reversed=*/i % directions == 1, state));
    for (size_t k = 0; k < last.size(); ++k) last[k].push_back(state[k % state.size()]);
    if (std::ssize(outputs) < directions) continue;
    x = directions == 1 ? outputs[0] : Concat(outputs, 2);
    if (i + 1 < cells) x = Dropout(x, rate);
    outputs.clear();
  }
  std::vector<Tensor> results = {x};
  for (const std::vector<Tensor>& states : last) results.push_back(Stack(states, 0));
  return results;
}

AtenOp NetworkOp(std::string name, Cell cell) {
  return {std::move(name), [=](AtenCall& c) { return Recurrence(c, cell); }};
}

AtenOp CellOp(std::string name, Cell cell) {
  return {std::move(name), [=](AtenCall& c) -> std::vector<Tensor> {
            const CellState state = c.List("hx");
            if (!AllGiven(state)) return {c.Refuse("without a state")};
            const CellWeights weights = {.hidden = c.Get("w_hh"),
                                         .hidden_bias = c.Optional("b_hh")};
            return weights.Step(cell, Affine(c.Float(), c.Get("w_ih"), c.Optional("b_ih")), state);
          }};
}

const AtenOps kRecurrent({
    NetworkOp("lstm.input", LstmCell),
    NetworkOp("gru.input", GruCell),
    NetworkOp("rnn_tanh.input", PlainCell<Tanh>),
    NetworkOp("rnn_relu.input", PlainCell<Relu>),
    CellOp("lstm_cell", LstmCell),
    CellOp("gru_cell", GruCell),
    CellOp("rnn_tanh_cell", PlainCell<Tanh>),
    CellOp("rnn_relu_cell", PlainCell<Relu>),
});

}  // namespace
}  // namespace weft::trainer
