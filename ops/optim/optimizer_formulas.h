// The per-element update of each optimizer, for every backend. Included like
// ops/elementwise/formulas.h.

template <class V>
struct Update {
  explicit Update(const StepAttrs& step)
      : step_size(step.step_size),
        grad_sign(step.grad_sign),
        weight_decay(step.weight_decay),
        weight_decay_factor(step.weight_decay_factor),
        one_minus_beta1(step.one_minus_beta1),
        one_minus_beta2(step.one_minus_beta2),
        beta2(step.beta2),
        inv_bias_correction2_sqrt(step.inv_bias_correction2_sqrt),
        eps(step.eps),
        momentum(step.momentum),
        has_weight_decay(step.weight_decay != 0),
        nesterov(step.nesterov) {}

  V get_effective_grad(V grad, V parameter) const {
    return has_weight_decay ? fma(parameter, weight_decay, grad * grad_sign) : grad * grad_sign;
  }
  V update_second_moment(V moment, V grad) const {
    return fma(grad * one_minus_beta2, grad, moment * beta2);
  }
  V divide_by_rms(V numerator, V second_moment) const {
    return numerator / fma(sqrt(second_moment), inv_bias_correction2_sqrt, eps);
  }

  V step_size, grad_sign, weight_decay, weight_decay_factor, one_minus_beta1, one_minus_beta2,
      beta2, inv_bias_correction2_sqrt, eps, momentum;
  bool has_weight_decay, nesterov;
};

// Each `compute_direction` updates `states` and returns d for parameter -= step_size * d.
// clang-format off
struct sgd_update {
  template <class V> static V compute_direction(const Update<V>&, V grad, V*) { return grad; }
};

struct momentum_update {
  template <class V> static V compute_direction(const Update<V>& u, V grad, V* states) {
    states[0] = fma(states[0], u.momentum, grad * u.one_minus_beta1);
    return u.nesterov ? fma(states[0], u.momentum, grad) : states[0];
  }
};

struct rmsprop_update {
  template <class V> static V compute_direction(const Update<V>& u, V grad, V* states) {
    states[0] = u.update_second_moment(states[0], grad);
    return u.divide_by_rms(grad, states[0]);
  }
};

// RMSprop with beta2 = 1, so that the sum of squared gradients does not decay.
struct adagrad_update : rmsprop_update {};

struct full_rmsprop_update {
  template <class V> static V compute_direction(const Update<V>& u, V grad, V* states) {
    states[0] = u.update_second_moment(states[0], grad);
    states[1] = fma(grad - states[1], u.one_minus_beta1, states[1]);
    states[2] = fma(states[2], u.momentum, u.divide_by_rms(grad, states[0] - states[1] * states[1]));
    return states[2];
  }
};

struct adam_update {
  template <class V> static V compute_direction(const Update<V>& u, V grad, V* states) {
    states[0] = fma(grad - states[0], u.one_minus_beta1, states[0]);
    states[1] = u.update_second_moment(states[1], grad);
    return u.divide_by_rms(states[0], states[1]);
  }
};

struct amsgrad_update {
  template <class V> static V compute_direction(const Update<V>& u, V grad, V* states) {
    adam_update::compute_direction(u, grad, states);
    states[2] = select(states[2] > states[1], states[2], states[1]);
    return u.divide_by_rms(states[0], states[2]);
  }
};
// clang-format on

template <class Rule, class V>
V update_parameter(const Update<V>& u, V parameter, V grad, V* states) {
  return fma(Rule::compute_direction(u, u.get_effective_grad(grad, parameter), states),
             -u.step_size, parameter * u.weight_decay_factor);
}

// A 16-bit parameter is its float32 master copy, rounded. Where `rounded_master` differs from
// `parameter`, the program has overwritten the parameter, whose value is then the one to update.
template <class V>
V select_current_value(V parameter, V master, V rounded_master) {
  return select(rounded_master == parameter, master, parameter);
}
