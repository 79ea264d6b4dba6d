// The reference follows PyTorch's documented equations, with ops that have their own OpInfo.
#include "recurrence.h"

namespace rote::test {
namespace {

Index get_gate_count(const std::string& kind) { return kind == "lstm" ? 4 : kind == "gru" ? 3 : 1; }

// Takes the inputs of the op `recurrence`, and returns the output, the last hidden and the last
// cell.
Tensors run_reference_layer(const std::string& kind, bool reverse, const Tensors& inputs) {
  const Tensor& projection = inputs[0];
  const Tensor& lengths = inputs[5];
  const Index steps = projection.size(0);
  const Tensor zero_state = projection.new_zeros({projection.size(1), inputs[1].size(1)});
  Tensor hidden = inputs[3].defined() ? inputs[3] : zero_state;
  Tensor cell = inputs[4].defined() ? inputs[4] : zero_state;
  Tensors outputs(steps);
  for (Index step = 0; step < steps; ++step) {
    const Index time = reverse ? steps - 1 - step : step;
    const Tensors x = projection[time].chunk(get_gate_count(kind), 1);
    const Tensors h = linear(hidden, inputs[1], inputs[2]).chunk(get_gate_count(kind), 1);
    const auto gate = [&](std::size_t i) { return (x[i] + h[i]).sigmoid(); };
    Tensor next_hidden;
    Tensor next_cell = cell;
    if (kind == "lstm") {
      next_cell = gate(1) * cell + gate(0) * (x[2] + h[2]).tanh();
      next_hidden = gate(3) * next_cell.tanh();
    } else if (kind == "gru") {
      next_hidden = (1 - gate(1)) * (x[2] + gate(0) * h[2]).tanh() + gate(1) * hidden;
    } else {
      next_hidden = kind == "relu" ? (x[0] + h[0]).relu() : (x[0] + h[0]).tanh();
    }
    const Tensor is_active =
        lengths.defined() ? (lengths > time).unsqueeze(1) : zero_state == zero_state;
    outputs[time] = where(is_active, next_hidden, 0);
    hidden = where(is_active, next_hidden, hidden);
    cell = where(is_active, next_cell, cell);
  }
  return {stack(outputs), hidden, cell};
}

Sample sample_recurrence(Random& random, Index scale) {
  const std::string kind = kCellKinds[random.between(0, 3)];
  const bool reverse = random.random_bool();
  const Index steps = random.between(1, 4);
  const Index batch = random.between(1, 2 * scale + 1);
  const Index width = random.between(1, 4 * scale);
  const Index gates = get_gate_count(kind) * width;
  const double bound = 1 / std::sqrt(static_cast<double>(width));
  const auto sample_optional = [&](const Shape& shape) {
    return random.between(0, 2) > 0 ? random.uniform(shape) : Tensor();
  };
  return {{random.uniform({steps, batch, gates}), random.uniform({gates, width}, -bound, bound),
           sample_optional({gates}), sample_optional({batch, width}),
           kind == "lstm" ? sample_optional({batch, width}) : Tensor(),
           random.random_bool() ? random.integers({batch}, 0, steps) : Tensor()},
          [=](const Tensors& x) { return run_reference_layer(kind, reverse, x)[0]; },
          {{"kind", kind}, {"reverse", reverse ? "true" : "false"}}};
}

// `leaves` holds the input, the initial hidden and cell, and then four weights for each layer and
// direction. Absent ones are undefined.
Tensors run_reference_module(const RecurrentCase& call, const Tensors& leaves,
                             const Tensor& lengths) {
  const Index directions = call.options.bidirectional ? 2 : 1;
  Tensor x = leaves[0];
  Tensors hidden, cell;
  for (Index layer = 0; layer < call.options.num_layers; ++layer) {
    Tensors outputs;
    for (Index index = layer * directions; index < (layer + 1) * directions; ++index) {
      const Tensor* weights = &leaves[3 + 4 * index];
      const auto select_state = [&](const Tensor& all) { return all.defined() ? all[index] : all; };
      const Tensors results =
          run_reference_layer(call.kind, index % directions == 1,
                              {linear(x, weights[0], weights[2]), weights[1], weights[3],
                               select_state(leaves[1]), select_state(leaves[2]), lengths});
      outputs.push_back(results[0]);
      hidden.push_back(results[1]);
      cell.push_back(results[2]);
    }
    x = cat(outputs, 2);
  }
  Tensors results = {x, stack(hidden)};
  if (call.kind == "lstm") results.push_back(stack(cell));
  return results;
}

// Randomizes the weights of `cells`, and compares `run(input, hidden, cell, lengths)` with the
// reference.
void compare_with_reference(
    Random& random, const RecurrentCase& call, ArrayRef<nn::CellWeights> cells, double tolerance,
    const std::function<Tensors(const Tensor&, const Tensor&, const Tensor&, const Tensor&)>& run) {
  INFO(call.kind, " in ", cells[0].weight_ih.dtype(), ": ", call.steps, " steps, batch ",
       call.batch, ", width ", call.width);
  const auto sample_leaf = [&](bool is_present, const Shape& shape) {
    if (!is_present) return Tensor();
    const Tensor& like = cells[0].weight_ih;
    return random.uniform(shape).to(like.dtype()).to(like.device()).detach().requires_grad_();
  };
  const Shape state_shape = {std::ssize(cells), call.batch, call.width};
  Tensors leaves = {sample_leaf(true, {call.steps, call.batch, call.input_size}),
                    sample_leaf(call.has_state, state_shape),
                    sample_leaf(call.has_state && call.kind == "lstm", state_shape)};
  const double bound = 1 / std::sqrt(static_cast<double>(call.width));
  for (const nn::CellWeights& cell : cells) {
    for (const Tensor& weight : {cell.weight_ih, cell.weight_hh, cell.bias_ih, cell.bias_hh}) {
      if (weight.defined())
        weight.detach().copy_(
            random.uniform(weight.sizes().vec(), -bound, bound).to(weight.dtype()));
      leaves.push_back(weight);
    }
  }
  Tensors reference_leaves;
  for (const Tensor& leaf : leaves)
    reference_leaves.push_back(
        leaf.defined() ? leaf.detach().cpu().to(kFloat64).clone().requires_grad_() : leaf);
  const Tensor lengths = call.has_lengths ? random.integers({call.batch}, 0, call.steps) : Tensor();

  const Tensors actual = run(leaves[0], leaves[1], leaves[2], lengths);
  const Tensors expected = run_reference_module(call, reference_leaves, lengths);
  REQUIRE(actual.size() == expected.size());
  Tensors used, reference_used, grads, reference_grads;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    INFO("result ", i);
    CHECK(actual[i].dtype() == leaves[0].dtype());
    CHECK_CLOSE(actual[i].detach().cpu(), expected[i], tolerance);
    if ((call.used_results >> i & 1) == 0) continue;
    const Tensor grad = random.uniform(expected[i].sizes().vec()).to(actual[i].dtype());
    used.push_back(actual[i]);
    grads.push_back(grad.to(actual[i].device()));
    reference_used.push_back(expected[i]);
    reference_grads.push_back(grad.to(kFloat64));
  }
  const auto is_absent = [](const Tensor& leaf) { return !leaf.defined(); };
  std::erase_if(leaves, is_absent);
  std::erase_if(reference_leaves, is_absent);
  const Tensors actual_grads = autograd::grad(used, leaves, grads);
  const Tensors expected_grads = autograd::grad(reference_used, reference_leaves, reference_grads);
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    INFO("the gradient of leaf ", i);
    // A sum's rounding error scales with its terms, not with its result.
    const double scale = std::max(1.0, expected_grads[i].abs().max().item<double>());
    CHECK_CLOSE(actual_grads[i].cpu().to(kFloat64) / scale, expected_grads[i] / scale, tolerance);
  }
}

template <nn::Recurrence Kind>
nn::RecurrentState<Kind> pack_state(const Tensor& hidden, const Tensor& cell) {
  if constexpr (Kind == nn::Recurrence::LSTM) return {hidden, cell};
  else return hidden;
}

Tensors unpack_state(const Tensor& state) { return {state}; }
Tensors unpack_state(const TensorPair& state) { return {std::get<0>(state), std::get<1>(state)}; }

template <class Check>
void visit_kind(const std::string& kind, const Check& check) {
  if (kind == "lstm") check.template operator()<nn::Recurrence::LSTM>();
  else if (kind == "gru") check.template operator()<nn::Recurrence::GRU>();
  else check.template operator()<nn::Recurrence::RNN>();
}

}  // namespace

std::vector<OpInfo> get_recurrence_op_infos() { return {{"recurrence", sample_recurrence}}; }

RecurrentCase sample_recurrent_case(Random& random, const std::string& kind, Index width) {
  return {.kind = kind,
          .steps = random.between(1, 5),
          .batch = random.between(1, random.random_bool() ? 4 : 30),
          .input_size = random.between(1, 6),
          .width = width,
          .options = {.num_layers = random.between(1, 2),
                      .bias = random.random_bool(),
                      .batch_first = random.random_bool(),
                      .bidirectional = random.random_bool()},
          .has_state = random.random_bool(),
          .has_lengths = random.random_bool(),
          .used_results = random.between(1, kind == "lstm" ? 7 : 3)};
}

void check_recurrent_module(Random& random, const RecurrentCase& call, Device device, Dtype dtype,
                            double tolerance) {
  visit_kind(call.kind, [&]<nn::Recurrence Kind> {
    nn::RecurrentOptions options = call.options;
    options.relu = call.kind == "relu";
    const nn::Recurrent<Kind> module(call.input_size, call.width, options);
    module.to(TensorOptions(dtype).device(device));
    const auto swap_layout = [&](const Tensor& x) {
      return options.batch_first ? x.transpose(0, 1) : x;
    };
    compare_with_reference(
        random, call, module.cells, tolerance,
        [&](const Tensor& input, const Tensor& hidden, const Tensor& cell, const Tensor& lengths) {
          const auto [output, state] =
              module.forward(swap_layout(input), pack_state<Kind>(hidden, cell), lengths);
          Tensors results = unpack_state(state);
          results.insert(results.begin(), swap_layout(output));
          return results;
        });
  });
}

void check_recurrent_cell(Random& random, const RecurrentCase& call, Device device, Dtype dtype,
                          double tolerance) {
  RecurrentCase single = call;
  single.options = {};
  single.has_lengths = false;
  visit_kind(call.kind, [&]<nn::Recurrence Kind> {
    const nn::Cell<Kind> module(call.input_size, call.width,
                                {.bias = call.options.bias, .relu = call.kind == "relu"});
    module.to(TensorOptions(dtype).device(device));
    const nn::CellWeights& weights = module;
    compare_with_reference(
        random, single, weights, tolerance,
        [&](const Tensor& input, const Tensor& hidden, const Tensor& cell, const Tensor&) {
          // A leading axis of 1 is a second batch axis to the cell.
          nn::RecurrentState<Kind> state = pack_state<Kind>(hidden, cell);
          Tensors outputs;
          for (const Tensor& x : input.split(1)) {
            state = module.forward(x, state);
            outputs.push_back(unpack_state(state)[0]);
          }
          Tensors results = unpack_state(state);
          results.insert(results.begin(), cat(outputs));
          return results;
        });
  });
}

}  // namespace rote::test
