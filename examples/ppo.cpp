// Proximal policy optimization learns to balance poles on carts, all simulated at once.
#include <rote/rote.h>

#include <cstdio>

#include "options.h"

using namespace rote;

namespace {

constexpr int64_t kCarts = 16;
constexpr int64_t kHorizon = 128;
constexpr double kDiscount = 0.99;

// The dynamics of Barto, Sutton and Anderson (1983).
struct Carts {
  /// Cart position, cart velocity, pole angle and pole angular velocity.
  Tensor state = sample_initial_state();

  static Tensor sample_initial_state() { return empty({kCarts, 4}).uniform_(-0.05, 0.05); }

  /// Advances one time step, resets the carts that failed, and returns their mask.
  Tensor step(const Tensor& actions) {
    constexpr double kMass = 1.1, kPoleMass = 0.1, kHalfLength = 0.5, kGravity = 9.8, kForce = 10,
                     kTimeStep = 0.02;
    const std::vector<Tensor> components = state.unbind(1);
    const Tensor sine = components[2].sin(), cosine = components[2].cos();
    const Tensor thrust =
        (kForce * (2 * actions - 1) + kPoleMass * kHalfLength * components[3].square() * sine) /
        kMass;
    const Tensor angular_acceleration =
        (kGravity * sine - cosine * thrust) /
        (kHalfLength * (4.0 / 3 - kPoleMass * cosine.square() / kMass));
    const Tensor next =
        state +
        kTimeStep * stack({components[1],
                           thrust - kPoleMass * kHalfLength * angular_acceleration * cosine / kMass,
                           components[3], angular_acceleration},
                          1);
    Tensor failed = (next.select(1, 0).abs() > 2.4) | (next.select(1, 2).abs() > 0.2095);
    state = where(failed.unsqueeze(1), sample_initial_state(), next);
    return failed;
  }
};

nn::Sequential make_mlp(int64_t outputs) {
  return {nn::Linear(4, 64), nn::Tanh(), nn::Linear(64, 64), nn::Tanh(), nn::Linear(64, outputs)};
}

struct Agent : nn::Module {
  nn::Sequential actor = register_module("actor", make_mlp(2));
  nn::Sequential critic = register_module("critic", make_mlp(1));

  Tensor log_probs(const Tensor& states, const Tensor& actions) const {
    return actor(states).log_softmax(-1).gather(-1, actions.unsqueeze(-1)).squeeze(-1);
  }
  Tensor value(const Tensor& states) const { return critic(states).squeeze(-1); }
};

struct Rollout {
  Tensor states, actions, log_probs, advantages, returns;
};

// Collects a rollout with generalized advantage estimates. Each step's reward is 1 - kDiscount, so
// that values stay below 1.
Rollout collect_rollout(const Agent& agent, Carts& carts) {
  const NoGradGuard no_grad;
  const Tensor states = empty({kHorizon + 1, kCarts, 4}),
               actions = empty({kHorizon, kCarts}, kInt64), not_done = empty({kHorizon, kCarts});
  for (int64_t t = 0; t < kHorizon; ++t) {
    states[t] = carts.state;
    actions[t] = agent.actor(carts.state).softmax(1).multinomial(1).squeeze(1);
    not_done[t] = ~carts.step(actions[t]);
  }
  states[kHorizon] = carts.state;
  const Tensor values = agent.value(states);
  const Tensor advantages =
      (1 - kDiscount) + kDiscount * not_done * values.slice(0, 1) - values.slice(0, 0, -1);
  for (int64_t t = kHorizon - 2; t >= 0; --t)
    advantages[t] += kDiscount * 0.95 * not_done[t] * advantages[t + 1];
  const Tensor observations = states.slice(0, 0, -1).flatten(0, 1);
  return {observations, actions.flatten(), agent.log_probs(observations, actions.flatten()),
          ((advantages - advantages.mean()) / (advantages.std() + 1e-8)).flatten(),
          (advantages + values.slice(0, 0, -1)).flatten()};
}

void update_policy(const Agent& agent, optim::Optimizer& optimizer, const Rollout& rollout) {
  for (int epoch = 0; epoch < 8; ++epoch) {
    for (const Tensor& batch : randperm(kCarts * kHorizon).split(256)) {
      const auto select_batch = [&](const Tensor& all) { return all.index_select(0, batch); };
      const Tensor ratios =
          (agent.log_probs(select_batch(rollout.states), select_batch(rollout.actions)) -
           select_batch(rollout.log_probs))
              .exp();
      const Tensor surrogate = minimum(ratios * select_batch(rollout.advantages),
                                       ratios.clamp(0.8, 1.2) * select_batch(rollout.advantages))
                                   .mean();
      optimizer.zero_grad();
      (mse_loss(agent.value(select_batch(rollout.states)), select_batch(rollout.returns)) -
       surrogate)
          .backward();
      nn::utils::clip_grad_norm_(agent.parameters(), 0.5);
      optimizer.step();
    }
  }
}

// Returns the greedy policy's mean episode length, capped at 500 steps.
double evaluate(const Agent& agent) {
  const NoGradGuard no_grad;
  Carts carts;
  const Tensor is_alive = ones(kCarts), steps = zeros(kCarts);
  for (int t = 0; t < 500; ++t)
    steps += is_alive *= ~carts.step(agent.actor(carts.state).argmax(1));
  return steps.mean().item<double>();
}

int train(int rounds, int seed) {
  manual_seed(seed);
  const Agent agent;
  Carts carts;
  optim::Adam adam(agent.parameters(), {.lr = 1e-3});
  optim::LinearLR schedule(adam, 1, 0, std::max(rounds, 1));
  for (int round = 1; round <= rounds; ++round) {
    update_policy(agent, adam, collect_rollout(agent, carts));
    schedule.step();
    if (round % 10 == 0)
      std::printf("round %d: the pole stands for %.0f steps\n", round, evaluate(agent));
  }
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  int rounds = 50;
  int seed = 1;
  return run_example(argc, argv, "Learns to balance a pole on a cart.",
                     {{"--rounds", &rounds}, {"--seed", &seed}},
                     [&] { return train(rounds, seed); });
}
