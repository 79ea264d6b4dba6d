// One time step of one hidden unit, and its derivative, for every backend. Include this file after
// ops/elementwise/formulas.h, in the same way.
//
// `advance_state` takes, for each gate, the input projection and the recurrent product, both with
// their biases.
//
// `backpropagate_state` replaces `grad`, the gradient of the new state, with that of the previous
// state, except for the term that flows through the recurrent product. It writes `grad_recurrent`
// only if has_recurrent_gradient(Kind).

template <class V>
struct CellState {
  V hidden;
  V cell;  // Only an LSTM uses it.
};

template <CellKind Kind, class V>
struct CellStep {
  CellState<V> state;
  V activations[get_activation_count(Kind)];
};

template <CellKind Kind, class V>
CellStep<Kind, V> advance_state(const V* projection, const V* recurrent,
                                const CellState<V>& state) {
  if constexpr (Kind == CellKind::LSTM) {
    const V input = sigmoid(projection[0] + recurrent[0]);
    const V forget = sigmoid(projection[1] + recurrent[1]);
    const V candidate = tanh(projection[2] + recurrent[2]);
    const V output = sigmoid(projection[3] + recurrent[3]);
    const V cell = fma(forget, state.cell, input * candidate);
    return {{output * tanh(cell), cell}, {input, forget, candidate, output, state.cell}};
  } else if constexpr (Kind == CellKind::GRU) {
    const V reset = sigmoid(projection[0] + recurrent[0]);
    const V update = sigmoid(projection[1] + recurrent[1]);
    const V candidate = tanh(fma(reset, recurrent[2], projection[2]));
    const V difference = state.hidden - candidate;
    // A saturated update gate preserves the state exactly.
    const V hidden = fma(update, state.hidden, (1 - update) * candidate);
    return {{hidden, state.cell}, {reset, update, candidate, recurrent[2], difference}};
  } else {
    const V sum = projection[0] + recurrent[0];
    // With `<=`, differentiating the selection gives relu's gradient at 0 too.
    const V hidden = Kind == CellKind::Relu ? select(sum <= 0, V(0), sum) : tanh(sum);
    return {{hidden, state.cell}, {hidden}};
  }
}

template <CellKind Kind, class V>
void backpropagate_state(const V* activations, CellState<V>& grad, V* grad_projection,
                         [[maybe_unused]] V* grad_recurrent) {
  if constexpr (Kind == CellKind::LSTM) {
    const V input = activations[0];
    const V forget = activations[1];
    const V candidate = activations[2];
    const V output = activations[3];
    const V previous_cell = activations[4];
    const V tanh_cell = tanh(fma(forget, previous_cell, input * candidate));
    const V grad_cell = grad.cell + tanh_formula::derivative(grad.hidden * output, tanh_cell);
    grad_projection[0] = sigmoid_formula::derivative(grad_cell * candidate, input);
    grad_projection[1] = sigmoid_formula::derivative(grad_cell * previous_cell, forget);
    grad_projection[2] = tanh_formula::derivative(grad_cell * input, candidate);
    grad_projection[3] = sigmoid_formula::derivative(grad.hidden * tanh_cell, output);
    grad = {V(0), grad_cell * forget};
  } else if constexpr (Kind == CellKind::GRU) {
    const V reset = activations[0];
    const V update = activations[1];
    const V candidate = activations[2];
    const V recurrent = activations[3];
    const V difference = activations[4];
    grad_projection[2] = tanh_formula::derivative(grad.hidden * (1 - update), candidate);
    grad_projection[1] = sigmoid_formula::derivative(grad.hidden * difference, update);
    grad_projection[0] = sigmoid_formula::derivative(grad_projection[2] * recurrent, reset);
    grad_recurrent[0] = grad_projection[0];
    grad_recurrent[1] = grad_projection[1];
    grad_recurrent[2] = grad_projection[2] * reset;
    grad.hidden = grad.hidden * update;
  } else {
    grad_projection[0] = Kind == CellKind::Relu
                             ? relu_formula::derivative(grad.hidden, activations[0])
                             : tanh_formula::derivative(grad.hidden, activations[0]);
    grad.hidden = V(0);
  }
}
