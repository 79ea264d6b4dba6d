// The Optimizer base class: parameter groups, state, and the fused step.
#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "base/fail.h"
#include "rote/autograd.h"
#include "rote/creation.h"
#include "rote/extend/call.h"
#include "rote/grad_mode.h"
#include "train/optim/rule.h"

namespace rote::optim {
namespace {

// Calls `visit(name, value)`.
template <class Group, class Visit>
void for_each_hyperparameter(Group& group, const Visit& visit) {
#define ROTE_VISIT(name) visit(#name, group.name);
  ROTE_SETTINGS(ROTE_VISIT)
#undef ROTE_VISIT
  visit("beta1", group.betas.first);
  visit("beta2", group.betas.second);
}

void validate_group(std::string_view optimizer, const ParamGroup& group) {
  for_each_hyperparameter(group, [&](std::string_view name, double value) {
    if (!std::isfinite(value) || value < 0)
      fail("{}: {} must be at least 0, not {}", optimizer, name, value);
    if (value >= 1 && name.starts_with("beta"))
      fail("{}: {} must be below 1, not {}", optimizer, name, value);
  });
  if (group.nesterov && (group.momentum == 0 || group.dampening != 0))
    fail("{}: nesterov requires momentum > 0 and dampening = 0, got {} and {}", optimizer,
         group.momentum, group.dampening);
}

// Creates missing states, and converts existing ones to match the parameter's dtype and device.
// States of 16-bit parameters are float32, as small squared gradients would underflow.
void prepare_states(std::vector<Tensor>& states, std::size_t count, double initial_value,
                    const Tensor& parameter) {
  const Dtype dtype = get_opmath_dtype(parameter.dtype());
  while (states.size() < count) states.push_back(full_like(parameter, initial_value, dtype));
  for (Tensor& state : states) {
    if (state.dtype() != dtype || state.device() != parameter.device())
      state = empty_like(parameter, dtype).copy_(state);
  }
}

// For a row-sparse gradient: gathers its rows, updates them, and scatters them back.
void step_rows(const Op& op, const StepAttrs& attrs, const Tensor& parameter, TensorList moments,
               const Tensor* master) {
  std::vector<Tensor> states(moments.begin(), moments.end());
  if (master != nullptr) states.push_back(*master);
  const Tensor grad = parameter.grad();
  const Tensor rows = grad.row_indices();
  std::vector<Tensor> inputs = {parameter.index_select(0, rows), grad.values()};
  for (const Tensor& state : states) inputs.push_back(state.index_select(0, rows));
  call_into(op, std::vector<Operand>(inputs.begin(), inputs.end()), {}, attrs);
  parameter.index_copy_(0, rows, inputs[0]);
  for (std::size_t k = 0; k < states.size(); ++k) states[k].index_copy_(0, rows, inputs[2 + k]);
}

}  // namespace

void Optimizer::add_group(ParamGroup group) {
  if (group.params.empty()) fail("{}: there are no parameters", name_);
  validate_group(name_, group);
  std::unordered_map<const void*, bool> is_in_this_group;
  for (const ParamGroup& other : groups_) {
    for (const Tensor& parameter : other.params) is_in_this_group[parameter.impl()] = false;
  }
  std::erase_if(group.params, [&](const Tensor& parameter) {
    if (!parameter.is_leaf())
      fail("{}: parameter {} is not a leaf tensor, and only leaves can be optimized", name_,
           parameter.spec());
    const auto [entry, is_new] = is_in_this_group.emplace(parameter.impl(), true);
    if (!entry->second) fail("{}: parameter {} is in two groups", name_, parameter.spec());
    return !is_new;
  });
  groups_.push_back(std::move(group));
}

Optimizer::State& Optimizer::get_state(std::size_t group, std::size_t parameter) {
  states_.resize(groups_.size());
  states_.at(group).resize(groups_[group].params.size());
  return states_[group].at(parameter);
}

const Tensor& Optimizer::prepare_master(std::size_t group, std::size_t parameter) {
  Tensor& master = static_cast<StateAndMaster&>(get_state(group, parameter)).master;
  const Tensor& value = groups_[group].params[parameter];
  if (get_opmath_dtype(value.dtype()) == value.dtype()) master = Tensor();
  else if (!master.defined() || master.device() != value.device())
    master = empty_like(value, kFloat32).copy_(master.defined() ? master : value.detach());
  return master;
}

void Optimizer::fused_step(Rule (*rule_for)(const ParamGroup&, int64_t)) {
  struct Slot {
    Tensor* parameter;
    State* state;

    auto batch_key() const {
      return std::tuple(parameter->dtype(), parameter->device(), state->steps);
    }
  };
  for (const ParamGroup& group : groups_) validate_group(name_, group);
  const NoGradGuard no_grad;
  for (std::size_t g = 0; g < groups_.size(); ++g) {
    SmallVector<Slot, 16> pending;
    for (std::size_t p = 0; p < groups_[g].params.size(); ++p) {
      if (groups_[g].params[p].grad().defined())
        pending.push_back({&groups_[g].params[p], &get_state(g, p)});
    }
    for (Slot* first = pending.begin(); first != pending.end();) {
      Slot* last =
          std::partition(first, pending.end(), [batch_key = first->batch_key()](const Slot& slot) {
            return slot.batch_key() == batch_key;
          });
      Rule rule = rule_for(groups_[g], first->state->steps + 1);
      SmallVector<Operand, 64> operands;
      SmallVector<Operand, 16> masters;
      for (const auto [parameter, state] : std::ranges::subrange(first, last)) {
        prepare_states(state->tensors, rule.states, rule.initial_state_value, *parameter);
        const TensorList states(state->tensors.data(), rule.states);
        const Tensor* master = parameter->element_size() == 2
                                   ? &prepare_master(g, parameter - groups_[g].params.data())
                                   : nullptr;
        if (parameter->mutable_grad().storage_type() == StorageType::RowSparse &&
            !parameter->is_sparse()) {
          step_rows(rule.op, rule.attrs, *parameter, states, master);
          continue;
        }
        operands.append({*parameter, parameter->mutable_grad()});
        for (const Tensor& tensor : states) operands.push_back(tensor);
        if (master != nullptr) masters.push_back(*master);
      }
      rule.attrs.count = static_cast<int64_t>(operands.size() / (2 + rule.states));
      for (const Operand& master : masters) operands.push_back(master);
      if (rule.attrs.count > 0) call_into(rule.op, operands, {}, rule.attrs);
      for (; first != last; ++first) ++first->state->steps;
    }
  }
}

void Optimizer::zero_grad(bool set_to_none) const {
  const NoGradGuard no_grad;
  for (const ParamGroup& group : groups_) {
    for (const Tensor& parameter : group.params) {
      if (set_to_none) autograd::clear_grad(parameter);
      else if (const Tensor& grad = parameter.mutable_grad(); grad.defined()) grad.zero_();
    }
  }
}

NamedTensors Optimizer::state_dict() const {
  NamedTensors saved;
  for (std::size_t g = 0; g < groups_.size(); ++g) {
    for_each_hyperparameter(groups_[g], [&](std::string_view name, double value) {
      saved.emplace_back(formatted("{}.{}.{}", name_, g, name), tensor(value, kFloat64));
    });
    for (std::size_t p = 0; p < groups_[g].params.size(); ++p) {
      const StateAndMaster state =
          g < states_.size() && p < states_[g].size() ? states_[g][p] : StateAndMaster();
      saved.emplace_back(formatted("{}.{}.{}.steps", name_, g, p), tensor(state.steps));
      saved.emplace_back(formatted("{}.{}.{}.sizes", name_, g, p),
                         tensor(groups_[g].params[p].sizes()));
      for (std::size_t k = 0; k < state.tensors.size(); ++k)
        saved.emplace_back(formatted("{}.{}.{}.{}", name_, g, p, k), state.tensors[k]);
      if (state.master.defined())
        saved.emplace_back(formatted("{}.{}.{}.master", name_, g, p), state.master);
    }
  }
  return saved;
}

void Optimizer::load_state_dict(const NamedTensors& saved) {
  std::unordered_map<std::string, Tensor> unused(saved.begin(), saved.end());
  const auto take = [&](const std::string& name) {
    const auto entry = unused.extract(name);
    if (!entry)
      fail(
          "{}: the saved state has no '{}'; was it saved from another optimizer or for other "
          "parameters?",
          name_, name);
    return entry.mapped().detach();
  };
  std::vector<ParamGroup> groups = groups_;
  std::vector<std::vector<StateAndMaster>> states(groups.size());
  for (std::size_t g = 0; g < groups.size(); ++g) {
    for_each_hyperparameter(groups[g], [&]<class T>(std::string_view name, T& value) {
      value = take(formatted("{}.{}.{}", name_, g, name)).template item<T>();
    });
    validate_group(name_, groups[g]);
    for (const Tensor& parameter : groups[g].params) {
      const std::string prefix = formatted("{}.{}.{}.", name_, g, states[g].size());
      if (!take(prefix + "sizes").equal(tensor(parameter.sizes())))
        fail("{}: the saved state '{}' does not match the shape of parameter {}", name_, prefix,
             parameter.spec());
      StateAndMaster& state = states[g].emplace_back();
      state.steps = take(prefix + "steps").item<int64_t>();
      if (unused.contains(prefix + "master"))
        state.master = empty_like(parameter, kFloat32).copy_(take(prefix + "master"));
      while (unused.contains(prefix + std::to_string(state.tensors.size()))) {
        const Tensor values = take(prefix + std::to_string(state.tensors.size()));
        const bool has_same_shape = values.sizes() == parameter.sizes();
        state.tensors.push_back(has_same_shape ? empty_like(parameter, values.dtype()).copy_(values)
                                               : values.to(parameter.device(), false, true));
      }
    }
  }
  if (!unused.empty())
    fail("{}: the saved state has the unexpected key '{}'", name_, unused.begin()->first);
  // In place, since a schedule may refer to a group.
  std::ranges::move(groups, groups_.begin());
  states_ = std::move(states);
}

}  // namespace rote::optim
