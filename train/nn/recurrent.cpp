#include "rote/nn/recurrent.h"

#include <cmath>

#include "base/op_lookup.h"
#include "base/sizes.h"
#include "rote/creation.h"
#include "rote/extend/builtin_attrs.h"

namespace rote::nn {
namespace {

const char* get_module_name(Recurrence kind) {
  return kind == Recurrence::LSTM ? "LSTM" : kind == Recurrence::GRU ? "GRU" : "RNN";
}

CellKind get_cell_kind(Recurrence kind, bool uses_relu = false) {
  if (kind == Recurrence::RNN) return uses_relu ? CellKind::Relu : CellKind::Tanh;
  return kind == Recurrence::LSTM ? CellKind::LSTM : CellKind::GRU;
}

// An undefined tensor stands for zeros. Only an LSTM has cell values.
struct State {
  Tensor hidden;
  Tensor cell = {};

  template <class Transform>
  State map_tensors(const Transform& transform) const {
    return {hidden.defined() ? transform(hidden) : hidden, cell.defined() ? transform(cell) : cell};
  }
};

State unpack_state(const Tensor& state) { return {state}; }
State unpack_state(const TensorPair& state) { return {std::get<0>(state), std::get<1>(state)}; }

template <Recurrence Kind>
RecurrentState<Kind> pack_state(const State& state) {
  if constexpr (Kind == Recurrence::LSTM) return {state.hidden, state.cell};
  else return state.hidden;
}

CellWeights register_cell(Module& owner, Recurrence kind, int64_t input_size, int64_t hidden_size,
                          bool has_bias, std::string_view suffix) {
  if (hidden_size < 1)
    fail("{}: hidden_size must be positive, not {}", get_module_name(kind), hidden_size);
  const int64_t gates = hidden_size * get_gate_count(get_cell_kind(kind));
  const double bound = 1 / std::sqrt(static_cast<double>(hidden_size));
  const auto make = [&](std::string_view name, IntArrayRef sizes) {
    return owner.register_parameter(formatted("{}{}", name, suffix),
                                    empty(sizes).uniform_(-bound, bound));
  };
  return {make("weight_ih", {gates, input_size}), make("weight_hh", {gates, hidden_size}),
          has_bias ? make("bias_ih", gates) : Tensor(),
          has_bias ? make("bias_hh", gates) : Tensor()};
}

void check_state(Recurrence kind, const State& state, IntArrayRef sizes) {
  for (const Tensor* component : {&state.hidden, &state.cell}) {
    if (component->defined() && component->sizes() != sizes)
      fail("{}: the state must be {}, not {}", get_module_name(kind), sizes, component->spec());
  }
}

// Runs one layer in one direction on `projection`, which is linear(input, weight_ih, bias_ih).
// Returns the final state.
State run_layer(const RecurrenceAttrs& attrs, const CellWeights& weights, const Tensor& projection,
                const State& initial, const Tensor& lengths, const Output& output) {
  State last;
  call_into(ROTE_OP(recurrence),
            {projection, weights.weight_hh, weights.bias_hh, initial.hidden, initial.cell, lengths},
            {output,
             last.hidden,
             {last.cell, attrs.kind == CellKind::LSTM ? WriteRequest::Write : WriteRequest::Skip}},
            attrs);
  return last;
}

// Validates `lengths`, and returns it as int64 on the device of `input`.
Tensor convert_lengths(Recurrence kind, const Tensor& input, const Tensor& lengths) {
  if (lengths.sizes() != input.size(1) || lengths.is_floating_point())
    fail("{}: needs an integer length for each of {} sequences, not {}", get_module_name(kind),
         input.size(1), lengths.spec());
  require_all((lengths >= 0) & (lengths <= input.size(0)), get_module_name(kind),
              "lengths must be between 0 and the input's sequence length");
  return lengths.to(kInt64).to(input.device());
}

}  // namespace

template <Recurrence Kind>
Cell<Kind>::Cell(int64_t input_size, int64_t hidden_size, const CellOptions& settings)
    : Callable<Cell>(formatted("{}Cell({}, {})", get_module_name(Kind), input_size, hidden_size)),
      CellWeights(register_cell(*this, Kind, input_size, hidden_size, settings.bias, "")),
      options(settings) {}

template <Recurrence Kind>
RecurrentState<Kind> Cell<Kind>::forward(const Tensor& input,
                                         const RecurrentState<Kind>& state) const {
  const Tensor projection = linear(input, weight_ih, bias_ih);
  const IntArrayRef batch_sizes = input.sizes().slice(0, input.dim() - 1);
  const int64_t batch = product(batch_sizes);
  const Dims sizes = concat_sizes(batch_sizes, weight_hh.size(1));
  const State initial = unpack_state(state);
  check_state(Kind, initial, sizes);
  const auto reshape_to = [](IntArrayRef target) {
    return [target](const Tensor& component) {
      return component.sizes() == target ? component : component.reshape(target);
    };
  };
  Tensor skipped;
  const State next = run_layer({.kind = get_cell_kind(Kind, options.relu)}, *this,
                               projection.reshape({1, batch, projection.size(-1)}),
                               initial.map_tensors(reshape_to({batch, sizes.back()})), {},
                               {skipped, WriteRequest::Skip});
  return pack_state<Kind>(next.map_tensors(reshape_to(sizes)));
}

template <Recurrence Kind>
Recurrent<Kind>::Recurrent(int64_t input_size, int64_t hidden_size,
                           const RecurrentOptions& settings)
    : Callable<Recurrent>(formatted("{}({}, {})", get_module_name(Kind), input_size, hidden_size)),
      options(settings) {
  if (options.num_layers < 1)
    fail("{}: num_layers must be positive, not {}", get_module_name(Kind), options.num_layers);
  const int64_t directions = options.bidirectional ? 2 : 1;
  for (int64_t i = 0; i < options.num_layers * directions; ++i) {
    cells.push_back(register_cell(
        *this, Kind, i < directions ? input_size : directions * hidden_size, hidden_size,
        options.bias, formatted("_l{}{}", i / directions, i % directions == 1 ? "_reverse" : "")));
  }
}

template <Recurrence Kind>
std::tuple<Tensor, RecurrentState<Kind>> Recurrent<Kind>::forward(const Tensor& input,
                                                                  const RecurrentState<Kind>& state,
                                                                  const Tensor& lengths) const {
  const bool is_batched = input.dim() == 3;
  if ((!is_batched && input.dim() != 2) ||
      input.size(is_batched && options.batch_first ? 1 : 0) == 0)
    fail("{}: the input must be one or a batch of sequences with at least one step, not {}",
         get_module_name(Kind), input.spec());
  Tensor x = !is_batched ? input.unsqueeze(1) : options.batch_first ? input.transpose(0, 1) : input;
  const Dims sizes = concat_sizes(std::ssize(cells), x.sizes().slice(1, is_batched ? 1 : 0),
                                  cells[0].weight_hh.size(1));
  const State first = unpack_state(state);
  check_state(Kind, first, sizes);
  const Tensor step_counts = lengths.defined() ? convert_lengths(Kind, x, lengths) : Tensor();
  // Padding may hold anything, even NaN, which would reach the gradient of weight_ih.
  if (lengths.defined())
    x = where((arange(x.size(0), x.device()).unsqueeze(1) < step_counts).unsqueeze(2), x, 0);

  std::vector<Tensor> hidden;
  std::vector<Tensor> cell;
  for (int64_t layer = 0; layer < options.num_layers; ++layer) {
    if (layer > 0) x = dropout(x, options.dropout, this->is_training());
    std::vector<Tensor> outputs;
    for (int direction = 0; direction < (options.bidirectional ? 2 : 1); ++direction) {
      const State initial = first.map_tensors([&](const Tensor& all) {
        return all[std::ssize(hidden)].reshape({x.size(1), sizes.back()});
      });
      const CellWeights& weights = cells[hidden.size()];
      const State last = run_layer({get_cell_kind(Kind, options.relu), direction == 1}, weights,
                                   linear(x, weights.weight_ih, weights.bias_ih), initial,
                                   step_counts, outputs.emplace_back());
      hidden.push_back(last.hidden);
      cell.push_back(last.cell);
    }
    x = options.bidirectional ? cat(outputs, 2) : outputs[0];
  }
  const auto stack_states = [&](const std::vector<Tensor>& states) {
    return (states.size() == 1 ? states[0] : stack(states)).view(sizes);
  };
  return {!is_batched           ? x.squeeze(1)
          : options.batch_first ? x.transpose(0, 1)
                                : x,
          pack_state<Kind>(
              {stack_states(hidden), Kind == Recurrence::LSTM ? stack_states(cell) : Tensor()})};
}

template struct Cell<Recurrence::RNN>;
template struct Cell<Recurrence::GRU>;
template struct Cell<Recurrence::LSTM>;
template struct Recurrent<Recurrence::RNN>;
template struct Recurrent<Recurrence::GRU>;
template struct Recurrent<Recurrence::LSTM>;

}  // namespace rote::nn
