#include "rote/nn/module.h"

#include <cxxabi.h>

#include <algorithm>
#include <array>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "base/fail.h"
#include "rote/autograd.h"
#include "train/io/formats.h"
#include "train/io/in_place_loader.h"

namespace rote::nn {

struct Module::State {
  // A data member of a derived class is not shared between handles, so an override of `train` must
  // run on the handle that the program uses.
  struct Child {
    std::shared_ptr<State> state;
    std::array<std::weak_ptr<const Module*>, 2> locations;  // In order of preference.
    const std::type_info* type;
    std::shared_ptr<const Module> copy;

    const Module& get_handle() const {
      for (const auto& location : locations) {
        const auto address = location.lock();
        const Module* handle = address ? *address : nullptr;
        if (handle != nullptr && handle->state_ == state && typeid(*handle) == *type)
          return *handle;
      }
      return *copy;
    }
  };

  NamedTensors parameters;
  NamedTensors buffers;
  std::vector<std::pair<std::string, Child>> children;
  std::unordered_set<std::string> names;  // Of the three lists above.
  std::string description;
  bool training = true;
  std::map<unsigned, std::function<Tensor(const Tensor&)>> pre_hooks;
  std::map<unsigned, std::function<Tensor(const Tensor&, const Tensor&)>> hooks;
  unsigned last_hook = 0;

  void describe(std::string& text, std::size_t indent) const {
    for (const auto& [name, child] : children) {
      text += formatted("\n{:{}}{}: {}", "", indent, name, child.state->description);
      child.state->describe(text, indent + 2);
    }
  }

  /// Calls `fn(state, name_prefix)` for this module and all its descendants.
  template <class Visit>
  void visit(const Visit& fn, const std::string& prefix = "") {
    fn(*this, prefix);
    for (const auto& [name, child] : children) child.state->visit(fn, prefix + name + ".");
  }

  NamedTensors collect(NamedTensors State::* list) {
    NamedTensors all;
    std::unordered_set<const void*> seen;
    visit([&](const State& state, const std::string& prefix) {
      for (const auto& [name, tensor] : state.*list) {
        if (seen.insert(tensor.impl()).second) all.emplace_back(prefix + name, tensor);
      }
    });
    return all;
  }

  void reserve_name(const std::string& name) {
    if (name.empty() || name.contains('.'))
      fail(
          "the name of a parameter, buffer or submodule must be non-empty and contain no '.', got "
          "'{}'",
          name);
    if (!names.insert(name).second)
      fail("this module already has a parameter, buffer or submodule named '{}'", name);
  }
};

namespace {

std::vector<Tensor> drop_names(const NamedTensors& named) {
  std::vector<Tensor> tensors;
  for (const auto& [name, tensor] : named) tensors.push_back(tensor);
  return tensors;
}

std::string get_type_name(const std::type_info& type) {
  const std::unique_ptr<char, decltype(&std::free)> name(
      abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr), std::free);
  const std::string demangled = name ? name.get() : type.name();
  const std::string qualified_name = demangled.substr(0, demangled.find('<'));
  return qualified_name.substr(qualified_name.rfind(':') + 1);
}

std::string format_keys(std::string_view label, const std::vector<std::string>& keys) {
  return keys.empty() ? "" : formatted("\n  {}: {}", label, joined(keys, std::identity()));
}

Tensor convert_tensor(const Tensor& tensor, TensorOptions options) {
  const MemoryFormat format = options.memory_format_or(MemoryFormat::Preserve);
  if ((format == MemoryFormat::ChannelsLast && tensor.dim() != 4) ||
      (format == MemoryFormat::ChannelsLast3d && tensor.dim() != 5)) {
    options = options.memory_format(MemoryFormat::Preserve);
  }
  return tensor.detach().to(tensor.is_floating_point() ? options : options.dtype(tensor.dtype()));
}

// Each overload of Module::train calls the other, which may be the one that is overridden. This is
// the handle for which the first has done so.
constinit thread_local const Module* dispatching_module = nullptr;

// Calls `call_other_overload` unless that call is already in progress. Returns whether it did.
bool dispatch_once(const Module& module, const std::function<void()>& call_other_overload) {
  if (dispatching_module == &module) return false;
  const auto restore = [previous = std::exchange(dispatching_module, &module)](const Module*) {
    dispatching_module = previous;
  };
  const std::unique_ptr<const Module, decltype(restore)> restore_guard(&module, restore);
  call_other_overload();
  return true;
}

}  // namespace

Module::Module() : state_(std::make_shared<State>()) {}

Module::Module(std::string description) : Module() { state_->description = std::move(description); }

Module::Module(Module&& other) noexcept { *this = std::move(other); }

Module& Module::operator=(Module&& other) noexcept {
  state_ = std::move(other.state_);
  location_.address = std::move(other.location_.address);
  if (location_.address) *location_.address = this;
  return *this;
}

std::weak_ptr<const Module*> Module::track_location() const {
  if (!location_.address) location_.address = std::make_shared<const Module*>(this);
  return location_.address;
}

NamedTensors Module::named_parameters() const { return state_->collect(&State::parameters); }

NamedTensors Module::named_buffers() const { return state_->collect(&State::buffers); }

std::vector<Tensor> Module::parameters() const { return drop_names(named_parameters()); }

std::vector<Tensor> Module::buffers() const { return drop_names(named_buffers()); }

NamedTensors Module::state_dict() const {
  NamedTensors all;
  state_->visit([&](const State& state, const std::string& prefix) {
    all.add(prefix, state.parameters).add(prefix, state.buffers);
  });
  return all;
}

IncompatibleKeys Module::check_state_dict(const NamedTensors& saved, bool strict) const {
  const NamedTensors current_state = state_dict();
  const std::unordered_map<std::string, Tensor> by_name(current_state.begin(), current_state.end());
  IncompatibleKeys keys;
  std::vector<std::string> mismatches;
  std::unordered_set<const void*> loaded;
  for (const auto& [name, tensor] : saved) {
    const auto found = by_name.find(name);
    if (found == by_name.end()) {
      keys.unexpected_keys.push_back(name);
      continue;
    }
    const Tensor& target = found->second;
    loaded.insert(target.impl());
    if (!tensor.defined() || tensor.sizes() != target.sizes() ||
        !can_cast(tensor.dtype(), target.dtype()))
      mismatches.push_back(formatted("{} is {}, expected {}", name,
                                     tensor.defined() ? tensor.spec() : TensorSpec(),
                                     target.spec()));
  }
  // Older PyTorch checkpoints lack num_batches_tracked, which PyTorch tolerates too.
  for (const auto& [name, tensor] : current_state) {
    if (!loaded.contains(tensor.impl()) && !name.ends_with("num_batches_tracked"))
      keys.missing_keys.push_back(name);
  }
  if (!mismatches.empty() ||
      (strict && keys.missing_keys.size() + keys.unexpected_keys.size() > 0)) {
    fail("load_state_dict: the state dict does not match the module{}{}{}",
         format_keys("missing", keys.missing_keys), format_keys("unexpected", keys.unexpected_keys),
         format_keys("shape or dtype mismatch", mismatches));
  }
  return keys;
}

IncompatibleKeys Module::load_state_dict(NamedTensors saved, bool strict) const {
  IncompatibleKeys keys = check_state_dict(saved, strict);
  io::InPlaceLoader loader(state_dict());
  for (auto& [name, tensor] : saved) loader.copy_to_target(name, std::exchange(tensor, {}));
  return keys;
}

IncompatibleKeys Module::load_weights(const std::string& path,
                                      const LoadWeightsOptions& options) const {
  const auto for_each_entry = [&](const io::TensorScan& scan, const auto& consume) {
    scan([&](const std::string& stored_name, const io::TensorRead& read) {
      if (!stored_name.starts_with(options.prefix)) return;
      const std::string name = stored_name.substr(options.prefix.size());
      for (const auto& [key, tensor] :
           options.convert ? options.convert(name, read()) : NamedTensors{{name, read()}})
        consume(key, tensor);
    });
  };
  IncompatibleKeys keys;
  io::InPlaceLoader loader(state_dict());
  loader.report_partial_load(path, [&] {
    io::open_tensor_file(path, [&](const io::TensorScan& scan) {
      NamedTensors placeholders;
      for_each_entry(scan, [&](const std::string& name, const Tensor& tensor) {
        placeholders.emplace_back(name, io::make_placeholder(tensor));
      });
      keys = check_state_dict(placeholders, options.strict);
      for_each_entry(scan, [&](const std::string& name, const Tensor& tensor) {
        loader.copy_to_target(name, tensor);
      });
    });
  });
  return keys;
}

void Module::requires_grad_(bool required) const {
  for (const Tensor& parameter : parameters()) {
    parameter.requires_grad_(required);
    // Otherwise an optimizer would keep applying the stale gradient.
    if (!required) autograd::clear_grad(parameter);
  }
}

unsigned Module::register_forward_pre_hook(std::function<Tensor(const Tensor&)> hook) const {
  return state_->pre_hooks.emplace(++state_->last_hook, std::move(hook)).first->first;
}

unsigned Module::register_forward_hook(
    std::function<Tensor(const Tensor&, const Tensor&)> hook) const {
  return state_->hooks.emplace(++state_->last_hook, std::move(hook)).first->first;
}

void Module::remove_hook(unsigned id) const {
  if (state_->pre_hooks.erase(id) + state_->hooks.erase(id) == 0)
    fail("remove_hook: this module has no hook {}", id);
}

bool Module::has_hooks() const { return !state_->pre_hooks.empty() || !state_->hooks.empty(); }

// These two iterate over a copy of the hooks, as a hook may remove itself.
Tensor Module::after_pre_hooks(Tensor input) const {
  for (const auto& [id, hook] : std::map(state_->pre_hooks)) {
    if (Tensor replacement = hook(input); replacement.defined()) input = std::move(replacement);
  }
  return input;
}

Tensor Module::after_hooks(const Tensor& input, Tensor output) const {
  for (const auto& [id, hook] : std::map(state_->hooks)) {
    if (Tensor replacement = hook(input, output); replacement.defined())
      output = std::move(replacement);
  }
  return output;
}

std::string Module::summary(const std::type_info& type) const {
  std::string text = state_->description.empty() ? get_type_name(type) : state_->description;
  state_->describe(text, 2);
  int64_t all = 0;
  int64_t frozen = 0;
  for (const Tensor& parameter : parameters()) {
    all += parameter.numel();
    frozen += parameter.requires_grad() ? 0 : parameter.numel();
  }
  return formatted("{}\n{} parameter{}{}", text, all, all == 1 ? "" : "s",
                   frozen > 0 ? formatted(", {} of them frozen", frozen) : "");
}

// Modules are handles, so a const one still runs a non-const override.
void Module::train(bool on) const {
  if (!dispatch_once(*this, [&] { const_cast<Module*>(this)->train(on); })) set_mode(on);
}

void Module::train(bool on) {
  if (!dispatch_once(*this, [&] { std::as_const(*this).train(on); })) set_mode(on);
}

void Module::set_mode(bool on) const {
  state_->training = on;
  for (const auto& [name, child] : state_->children) child.get_handle().train(on);
}

bool Module::is_training() const { return state_->training; }

void Module::zero_grad() const {
  for (const Tensor& parameter : parameters()) autograd::clear_grad(parameter);
}

// Everything is converted before anything is replaced, so a failure leaves the module as it was.
void Module::to(const TensorOptions& options) const {
  if (!is_floating_point(options.dtype_or(kFloat32)))
    fail("a module's dtype must be floating point, not {}", options.dtype());
  std::vector<Tensor> tensors = buffers();
  for (const Tensor& parameter : parameters()) {
    tensors.push_back(parameter);
    if (parameter.grad().defined()) tensors.push_back(parameter.grad());
  }
  std::vector<Tensor> replacements;
  replacements.reserve(tensors.size());
  for (const Tensor& tensor : tensors) replacements.push_back(convert_tensor(tensor, options));
  for (std::size_t i = 0; i < tensors.size(); ++i) tensors[i].set_data(replacements[i]);
}

Tensor Module::register_parameter(std::string name, Tensor parameter) {
  if (!parameter.is_leaf()) fail("parameter '{}' is not a leaf tensor; detach it first", name);
  parameter.requires_grad_();
  state_->reserve_name(name);
  state_->parameters.emplace_back(std::move(name), parameter);
  return parameter;
}

Tensor Module::register_buffer(std::string name, Tensor buffer) {
  if (!buffer.defined()) fail("buffer '{}' is undefined", name);
  state_->reserve_name(name);
  state_->buffers.emplace_back(std::move(name), buffer);
  return buffer;
}

void Module::add_child(std::string name, const Module& child, const Module* original,
                       std::shared_ptr<const Module> copy) {
  // `original` may be a reference to a base class, of which `child` is a sliced copy.
  const Module& complete_child = original != nullptr ? *original : child;
  const std::type_info& type = typeid(complete_child);
  if (child.state_->description.empty()) child.state_->description = get_type_name(type);
  child.state_->visit([&](const State& state, const std::string&) {
    if (&state == state_.get()) fail("module '{}' cannot be a submodule of itself", name);
  });
  state_->reserve_name(name);
  state_->children.emplace_back(
      std::move(name), State::Child{child.state_,
                                    {child.track_location(), complete_child.track_location()},
                                    &type,
                                    copy ? std::move(copy) : std::make_shared<Module>(child)});
}

}  // namespace rote::nn
