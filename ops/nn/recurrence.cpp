#include "ops/nn/recurrence.h"

#include "ops/elementwise/traced.h"
#include "ops/helpers.h"

namespace rote::traced {
namespace {

Value tanh(Value x) { return rote::tanh(x.take()); }

#include "ops/nn/cells.h"

// One time step on tensors. `projection` and `recurrent` are [batch, gates * width].
CellState<Value> advance_batch(CellKind kind, const Tensor& projection, const Tensor& recurrent,
                               const CellState<Value>& state) {
  const auto split_gates = [&](const Tensor& gates) {
    const std::vector<Tensor> parts = gates.tensor_split(get_gate_count(kind), 1);
    return std::vector<Value>(parts.begin(), parts.end());
  };
  return visit_cell_kind(kind, [&](auto constant) {
    return advance_state<constant()>(split_gates(projection).data(), split_gates(recurrent).data(),
                                     state)
        .state;
  });
}

}  // namespace
}  // namespace rote::traced

namespace rote {
namespace {

using Forward = RecurrenceOperands;
using Reverse = RecurrenceBackwardOperands;

constexpr const char* kWeightDoc = "[gates * width, width].";
constexpr const char* kLengthsDoc =
    "[batch], int64. From its length on, a sequence keeps its state and outputs zeros.";
constexpr const char* kActivationsDoc =
    "[steps, batch, values * width]: the activations saved for backward.";

// Checks operand shapes against the sizes implied by the weight and one [steps, batch, ...]
// operand.
class ShapeChecker {
 public:
  ShapeChecker(const ShapeInference& shapes, const ShapeSlot& sequence, const ShapeSlot& weight)
      : shapes_(shapes), sequence_(sequence), weight_(weight) {
    sequence.set_rank(3, "a sequence operand must be [steps, batch, features]");
    weight.set_rank(2, kWeightRule);
    if (*sequence[0] == 0) fail("steps must be at least 1, got 0");
    set_multiple(weight[0], get_gate_count(shapes.attrs<RecurrenceAttrs>().kind), kWeightRule);
  }

  void unify_sequence(const ShapeSlot& operand, int64_t count) const {
    constexpr std::string_view kRule = "steps, batch or width differ between the operands";
    operand.set_rank(3, kRule);
    for (const int64_t axis : {0, 1}) unify(sequence_[axis], operand[axis], kRule);
    set_multiple(operand[2], count, kRule);
  }

  void unify_state(const ShapeSlot& operand, int64_t count = 1) const {
    constexpr std::string_view kRule = "a state must be [batch, width]";
    operand.set_rank(2, kRule);
    unify(sequence_[1], operand[0], kRule);
    set_multiple(operand[1], count, kRule);
  }

  // `cell` is the operand that follows `hidden`, among the inputs and among the outputs.
  void unify_states(std::size_t hidden_input, std::size_t hidden_output) const {
    const bool has_cell = shapes_.attrs<RecurrenceAttrs>().kind == CellKind::LSTM;
    if (shapes_.has_input(hidden_input)) unify_state(shapes_.input(hidden_input));
    if (shapes_.has_input(hidden_input + 1)) unify_state(shapes_.input(hidden_input + 1), has_cell);
    unify_state(shapes_.output(hidden_output));
    unify_state(shapes_.output(hidden_output + 1), has_cell);
  }

  void unify_lengths(std::size_t input) const {
    unify_vector(shapes_, input, sequence_[1], "lengths must be [batch]");
  }

 private:
  static constexpr std::string_view kWeightRule = "weight must be [gates * width, width]";

  void set_multiple(const Extent& extent, int64_t count, std::string_view rule) const {
    if (weight_[1].known()) extent.set(count * *weight_[1], rule);
  }

  const ShapeInference& shapes_;
  ShapeSlot sequence_;
  ShapeSlot weight_;
};

void infer_forward_shapes(const ShapeInference& shapes) {
  const CellKind kind = shapes.attrs<RecurrenceAttrs>().kind;
  const ShapeSlot weight = shapes.input(Forward::Weight);
  const ShapeChecker checker(shapes, shapes.input(Forward::Projection), weight);
  checker.unify_sequence(shapes.input(Forward::Projection), get_gate_count(kind));
  unify_vector(shapes, Forward::Bias, weight[0], "bias must be [gates * width]");
  checker.unify_states(Forward::Hidden, Forward::LastHidden);
  checker.unify_lengths(Forward::Lengths);
  checker.unify_sequence(shapes.output(Forward::Output), 1);
  checker.unify_sequence(shapes.output(Forward::History), 1);
  checker.unify_sequence(shapes.output(Forward::Activations), get_activation_count(kind));
}

void infer_backward_shapes(const ShapeInference& shapes) {
  const CellKind kind = shapes.attrs<RecurrenceAttrs>().kind;
  const ShapeSlot activations = shapes.input(Reverse::Activations);
  const ShapeChecker checker(shapes, activations, shapes.input(Reverse::Weight));
  checker.unify_sequence(activations, get_activation_count(kind));
  if (shapes.has_input(Reverse::GradOutput))
    checker.unify_sequence(shapes.input(Reverse::GradOutput), 1);
  checker.unify_states(Reverse::GradLastHidden, Reverse::GradHidden);
  checker.unify_lengths(Reverse::Lengths);
  checker.unify_sequence(shapes.output(Reverse::GradProjection), get_gate_count(kind));
  checker.unify_sequence(shapes.output(Reverse::GradRecurrent),
                         has_recurrent_gradient(kind) ? get_gate_count(kind) : 0);
}

void set_lengths_dtype(const TypeInference& types, std::size_t input) {
  if (types.has_input(input)) types.input(input).set(kInt64, "lengths must be int64");
}

// Computes the output and the last state with ops that have higher derivatives.
DecomposedOutputs decompose_recurrence(TensorList x, const RecurrenceAttrs& attrs) {
  const Tensor projection = to_opmath(x[Forward::Projection]);
  const Tensor weight = to_opmath(x[Forward::Weight]);
  const Tensor bias = to_opmath(x[Forward::Bias]);
  const Tensor& lengths = x[Forward::Lengths];
  const RecurrenceShape shape(projection.spec(), weight.spec(), attrs);
  const bool has_cell = attrs.kind == CellKind::LSTM;
  const auto get_initial = [&](const Tensor& initial_state) {
    return initial_state.defined() ? to_opmath(initial_state)
                                   : projection.new_zeros({shape.batch, shape.width});
  };
  Tensor hidden = get_initial(x[Forward::Hidden]);
  Tensor cell = has_cell ? get_initial(x[Forward::Cell]) : Tensor();
  std::vector<Tensor> outputs(shape.steps);
  for (int64_t step = 0; step < shape.steps; ++step) {
    const int64_t time = shape.get_time(step);
    const Tensor is_active = lengths.defined() ? (lengths > time).unsqueeze(1) : Tensor();
    const auto apply_mask = [&](const Tensor& active, const auto& padding) {
      return is_active.defined() ? where(is_active, active, padding) : active;
    };
    const auto next = traced::advance_batch(attrs.kind, apply_mask(projection[time], 0),
                                            linear(hidden, weight, bias), {hidden, cell});
    outputs[time] = apply_mask(next.hidden.tensor, 0);
    hidden = apply_mask(next.hidden.tensor, hidden);
    if (has_cell) cell = apply_mask(next.cell.tensor, cell);
  }
  const Dtype dtype = x[Forward::Projection].dtype();
  DecomposedOutputs results = {stack(outputs).to(dtype), hidden.to(dtype)};
  if (has_cell) results.push_back(cell.to(dtype));
  return results;
}

Op& define_recurrent_op(std::string_view name, std::string description) {
  return define_op(name, std::move(description))
      .attribute(&RecurrenceAttrs::kind, "kind", "The cell.",
                 {.affects = Affects::Plan, .choices = {"tanh", "relu", "gru", "lstm"}})
      .attribute(&RecurrenceAttrs::reverse, "reverse", "Runs from the last time step to the first.",
                 {.affects = Affects::Plan});
}

const Op& kRecurrenceBackward =
    define_recurrent_op("recurrence_backward", "Backpropagates a recurrence through time.")
        .input("weight", kWeightDoc)
        .input("activations", kActivationsDoc)
        .input("grad_output", "[steps, batch, width]; zeros if absent.", {.optional = true})
        .input("grad_last_hidden", "[batch, width]; zeros if absent.", {.optional = true})
        .input("grad_last_cell", "[batch, width]; zeros if absent.", {.optional = true})
        .input("lengths", kLengthsDoc, {.optional = true})
        .output("grad_projection", "[steps, batch, gates * width]. It cannot be skipped.")
        .output("grad_recurrent",
                "The gradient of a GRU's recurrent products, which cannot be skipped. Empty for "
                "other cells, where it equals grad_projection.")
        .output("grad_hidden", "[batch, width].")
        .output("grad_cell", "[batch, width] for an LSTM, and otherwise empty.")
        .dtype([](const TypeInference& types) {
          unify_dtypes(types,
                       {Reverse::Weight, Reverse::GradOutput, Reverse::GradLastHidden,
                        Reverse::GradLastCell},
                       {Reverse::GradProjection, Reverse::GradRecurrent, Reverse::GradHidden,
                        Reverse::GradCell});
          set_statistics_dtype(types.input(Reverse::Weight), types.input(Reverse::Activations));
          set_lengths_dtype(types, Reverse::Lengths);
        })
        .shape(infer_backward_shapes);

void differentiate_recurrence(const Backward& b) {
  const auto& attrs = b.attrs<RecurrenceAttrs>();
  if (Backward::is_recorded()) {
    differentiate_decomposition(b, Forward::Lengths + 1,
                                [&](TensorList x) { return decompose_recurrence(x, attrs); });
    return;
  }
  const auto get_grad = [&](std::size_t o) { return b.has_grad(o) ? b.grad(o) : Tensor(); };
  const auto write_if = [](Tensor& target, bool is_needed) {
    return Output(target, is_needed ? WriteRequest::Write : WriteRequest::Skip);
  };
  Tensor grad_projection, grad_recurrent, grad_hidden, grad_cell;
  call_into(kRecurrenceBackward,
            {b.input(Forward::Weight), b.output(Forward::Activations), get_grad(Forward::Output),
             get_grad(Forward::LastHidden), get_grad(Forward::LastCell), b.input(Forward::Lengths)},
            {grad_projection, write_if(grad_recurrent, has_recurrent_gradient(attrs.kind)),
             write_if(grad_hidden, b.needs(Forward::Hidden)),
             write_if(grad_cell, b.needs(Forward::Cell))},
            attrs);
  const Tensor rows = (grad_recurrent.defined() ? grad_recurrent : grad_projection).flatten(0, 1);
  if (b.needs(Forward::Weight))
    b.compute({Forward::Weight}, ROTE_OP(matmul),
              {rows.t(), b.output(Forward::History).flatten(0, 1)});
  if (b.needs(Forward::Bias))
    b.compute({Forward::Bias}, ROTE_OP(sum), {rows}, ReduceAttrs{.dim = {0}});
  b.set(Forward::Projection, std::move(grad_projection));
  b.set(Forward::Hidden, std::move(grad_hidden));
  b.set(Forward::Cell, std::move(grad_cell));
}

// Only a higher derivative reads the inputs other than the weight and the lengths.
constexpr Saved kAlwaysSaved = Saved::all_inputs() | Saved::output(Forward::Activations);

[[maybe_unused]] const Op& kRecurrence =
    define_recurrent_op("recurrence", "Runs an RNN, GRU or LSTM cell over a batch of sequences.")
        .input("projection",
               "[steps, batch, gates * width]: the inputs after weight_ih and bias_ih.")
        .input("weight", kWeightDoc)
        .input("bias", "[gates * width].", {.optional = true})
        .input("hidden", "[batch, width]: the initial state; zeros if absent.", {.optional = true})
        .input("cell", "The same for an LSTM's cell state.", {.optional = true})
        .input("lengths", kLengthsDoc, {.optional = true})
        .output("output", "[steps, batch, width]: the hidden state after each time step.")
        .output("last_hidden", "[batch, width].")
        .output("last_cell", "[batch, width] for an LSTM, and otherwise empty.")
        .output("history", "[steps, batch, width]: the hidden state before each time step.",
                {.auxiliary = true})
        .output("activations", kActivationsDoc, {.auxiliary = true})
        .dtype([](const TypeInference& types) {
          unify_dtypes(
              types,
              {Forward::Projection, Forward::Weight, Forward::Bias, Forward::Hidden, Forward::Cell},
              {Forward::Output, Forward::LastHidden, Forward::LastCell, Forward::History});
          set_statistics_dtype(types.input(Forward::Projection),
                               types.output(Forward::Activations));
          set_lengths_dtype(types, Forward::Lengths);
        })
        .shape(infer_forward_shapes)
        .gradient({kAlwaysSaved, kAlwaysSaved | Saved::output(Forward::History), kAlwaysSaved},
                  differentiate_recurrence);

}  // namespace
}  // namespace rote
