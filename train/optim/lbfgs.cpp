// L-BFGS (Nocedal and Wright, "Numerical Optimization", algorithms 7.4, 3.5 and 3.6), with
// PyTorch's constants and stopping rules.
#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "rote/creation.h"
#include "rote/grad_mode.h"
#include "rote/optim.h"

namespace rote::optim {
namespace {

double compute_dot(const Tensor& a, const Tensor& b) { return a.dot(b).item<double>(); }
double compute_max_abs(const Tensor& x) { return x.abs().max().item<double>(); }

// The loss, gradient and directional derivative at one step size along the search direction.
struct Point {
  double step_size;
  double loss;
  Tensor grad;
  double slope;
};

// Returns the minimizer in [low, high] of the cubic that interpolates `a` and `b`.
double interpolate_cubic(const Point& a, const Point& b, double low, double high) {
  const double d1 = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.step_size - b.step_size);
  const double discriminant = d1 * d1 - a.slope * b.slope;
  if (std::isnan(discriminant) || discriminant < 0) return (low + high) / 2;
  const auto& [left, right] = a.step_size <= b.step_size ? std::tie(a, b) : std::tie(b, a);
  const double d2 = std::sqrt(discriminant);
  return std::min(
      std::max(right.step_size - (right.step_size - left.step_size) * (right.slope + d2 - d1) /
                                     (right.slope - left.slope + 2 * d2),
               low),
      high);
}

// Finds a point that satisfies the strong Wolfe conditions, in at most about `max_evaluations`.
class LineSearch {
 public:
  LineSearch(std::function<Point(double)> evaluate, Point start, int64_t max_evaluations,
             double min_width)
      : evaluate_(std::move(evaluate)),
        start_(std::move(start)),
        max_evaluations_(max_evaluations),
        min_width_(min_width) {}

  Point run(double step_size) {
    Point previous = start_;
    Point current = evaluate_(step_size);
    for (int64_t iteration = 0; iteration < max_evaluations_; ++iteration) {
      const bool overshoots =
          violates_armijo(current) || (iteration > 1 && current.loss >= previous.loss);
      if (!overshoots && satisfies_curvature(current)) return current;
      if (overshoots || current.slope >= 0) return zoom(previous, current, iteration);
      const double next_step_size = interpolate_cubic(
          previous, current, current.step_size + 0.01 * (current.step_size - previous.step_size),
          10 * current.step_size);
      previous = std::exchange(current, evaluate_(next_step_size));
    }
    return start_.loss <= current.loss ? start_ : current;
  }

 private:
  bool violates_armijo(const Point& point) const {
    return point.loss > start_.loss + 1e-4 * point.step_size * start_.slope;
  }
  bool satisfies_curvature(const Point& point) const {
    return std::abs(point.slope) <= -0.9 * start_.slope;
  }

  Point zoom(Point best, Point other, int64_t iteration) {
    if (other.loss < best.loss) std::swap(best, other);
    bool was_at_edge = false;
    for (; iteration < max_evaluations_ && std::abs(other.step_size - best.step_size) >= min_width_;
         ++iteration) {
      const double low = std::min(best.step_size, other.step_size);
      const double high = std::max(best.step_size, other.step_size);
      double step_size = interpolate_cubic(best, other, low, high);
      // A trial on a bracket boundary, or a second consecutive one near it, is moved inwards.
      const double margin = 0.1 * (high - low);
      const bool is_at_edge = std::min(high - step_size, step_size - low) < margin;
      const bool is_adjusted = is_at_edge && (was_at_edge || step_size >= high || step_size <= low);
      if (is_adjusted)
        step_size = high - step_size < step_size - low ? high - margin : low + margin;
      was_at_edge = is_at_edge && !is_adjusted;
      Point current = evaluate_(step_size);
      if (violates_armijo(current) || current.loss >= best.loss) {
        other = std::move(current);
        if (other.loss < best.loss) std::swap(best, other);
        continue;
      }
      if (satisfies_curvature(current)) return current;
      if (current.slope * (other.step_size - best.step_size) >= 0) other = best;
      best = std::move(current);
    }
    return best;
  }

  std::function<Point(double)> evaluate_;
  Point start_;
  int64_t max_evaluations_;
  double min_width_;
};

// The state is the last parameter update and the gradient before it, followed by the curvature
// pairs (s, y) of update and gradient difference, oldest first.
constexpr std::size_t kFirstPair = 2;

Tensor compute_direction(const std::vector<Tensor>& state, const Tensor& grad) {
  Tensor direction = -grad;
  if (state.size() <= kFirstPair) return direction;
  std::vector<double> alphas(state.size());
  for (std::size_t i = state.size() - 2; i >= kFirstPair; i -= 2) {
    alphas[i] = compute_dot(state[i], direction) / compute_dot(state[i], state[i + 1]);
    direction.sub_(state[i + 1], alphas[i]);
  }
  direction *= compute_dot(state.end()[-2], state.back()) / compute_dot(state.back(), state.back());
  for (std::size_t i = kFirstPair; i < state.size(); i += 2)
    direction.add_(state[i], alphas[i] - compute_dot(state[i + 1], direction) /
                                             compute_dot(state[i], state[i + 1]));
  return direction;
}

// The result has at least float32.
Tensor gather_gradients(const std::vector<Tensor>& parameters) {
  std::vector<Tensor> grads;
  grads.reserve(parameters.size());
  for (const Tensor& parameter : parameters) {
    const Tensor grad = parameter.grad();
    grads.push_back((grad.defined() ? grad.to_dense() : zeros_like(parameter))
                        .flatten()
                        .to(get_opmath_dtype(parameter.dtype())));
  }
  return cat(grads);
}

}  // namespace

LBFGS::LBFGS(std::vector<Tensor> parameters, const LBFGSOptions& options)
    : Optimizer("LBFGS"), options_(options) {
  if (options.history_size < 1)
    fail("LBFGS: history_size must be at least 1, not {}", options.history_size);
  if (options.max_eval == 0) options_.max_eval = options.max_iter * 5 / 4;
  add_group({.params = std::move(parameters), .lr = options.lr});
}

void LBFGS::step() { fail("LBFGS: step needs a closure that computes the loss"); }

Tensor LBFGS::gather_parameters() {
  std::vector<Tensor> values;
  for (const Tensor& parameter : param_groups()[0].params) {
    const Tensor& master = prepare_master(0, values.size());
    values.push_back((master.defined()
                          ? where(master.to(parameter.dtype()) == parameter, master, parameter)
                          : parameter)
                         .flatten());
  }
  return cat(values);
}

void LBFGS::scatter_parameters(const Tensor& flat) {
  int64_t start = 0;
  for (std::size_t index = 0; const Tensor& parameter : param_groups()[0].params) {
    const Tensor values = flat.narrow(0, start, parameter.numel()).view_as(parameter);
    const Tensor& master = prepare_master(0, index++);
    parameter.copy_(master.defined() ? master.copy_(values) : values);
    start += parameter.numel();
  }
}

Tensor LBFGS::step(const std::function<Tensor()>& closure) {
  const NoGradGuard no_grad;
  const ParamGroup& group = param_groups()[0];
  auto& [steps, state] = get_state(0, 0);
  Tensor first_loss;
  int64_t evaluations = 0;
  const auto evaluate = [&] {
    const Tensor loss = (AutoGradMode(true), closure());
    if (evaluations++ == 0) first_loss = loss;
    return Point{0, loss.item<double>(), gather_gradients(group.params), 0};
  };
  Point current = evaluate();
  for (Tensor& tensor : state) tensor = tensor.to(current.grad.options());
  for (int64_t iteration = 1;
       iteration <= options_.max_iter && compute_max_abs(current.grad) > options_.tolerance_grad;
       ++iteration) {
    state.resize(std::max(state.size(), kFirstPair));
    if (const Tensor grad_change = state[1].defined() ? current.grad - state[1] : Tensor();
        grad_change.defined() && compute_dot(grad_change, state[0]) > 1e-10) {
      state.insert(state.end(), {Tensor(state[0]), grad_change});
      if (std::ssize(state) > 2 * (options_.history_size + 1))
        state.erase(state.begin() + kFirstPair, state.begin() + kFirstPair + 2);
    }
    const Tensor direction = compute_direction(state, current.grad);
    double step_size =
        group.lr * (++steps == 1 ? std::min(1.0, 1 / current.grad.abs().sum().item<double>()) : 1);
    state[0] = direction * step_size;
    state[1] = current.grad;
    const Point start = {0, current.loss, current.grad, compute_dot(current.grad, direction)};
    if (start.slope > -options_.tolerance_change) break;

    const Tensor origin = gather_parameters();
    const auto move_to = [&](double to) { scatter_parameters(origin.add(direction, to)); };
    if (options_.strong_wolfe) {
      const auto evaluate_at = [&](double to) {
        move_to(to);
        const Point point = evaluate();
        return Point{to, point.loss, point.grad, compute_dot(point.grad, direction)};
      };
      current = LineSearch(evaluate_at, start, options_.max_eval - evaluations,
                           1e-9 / compute_max_abs(direction))
                    .run(step_size);
      step_size = current.step_size;
      state[0] = direction * step_size;
    }
    move_to(step_size);
    if (!options_.strong_wolfe && iteration < options_.max_iter) current = evaluate();
    if (evaluations >= options_.max_eval ||
        compute_max_abs(state[0]) <= options_.tolerance_change ||
        std::abs(current.loss - start.loss) < options_.tolerance_change)
      break;
  }
  return first_loss;
}

}  // namespace rote::optim
