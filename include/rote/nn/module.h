#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <typeinfo>
#include <vector>

#include "rote/named_tensors.h"

#pragma GCC visibility push(default)
namespace rote::nn {

struct IncompatibleKeys {
  std::vector<std::string> missing_keys;
  std::vector<std::string> unexpected_keys;
};

struct LoadWeightsOptions {
  bool strict = true;
  std::string prefix = {};  ///< Selects the names that start with it, and is removed from them.
  /// Returns the entries to load instead of one of the file's. Called twice for each.
  std::function<NamedTensors(const std::string& name, const Tensor& tensor)> convert = {};
};

/// A handle, like a tensor: a copy shares its parameters, buffers, children, hooks and mode.
class Module {
 public:
  Module();
  /// `description` is shown in `summary`. It defaults to the name of the module's type.
  explicit Module(std::string description);
  Module(const Module&) = default;
  Module(Module&& other) noexcept;
  Module& operator=(const Module&) = default;
  Module& operator=(Module&& other) noexcept;
  virtual ~Module() = default;

  /// Those of this module and its descendants, without duplicates, in registration order.
  std::vector<Tensor> parameters() const;
  std::vector<Tensor> buffers() const;
  /// Names are dotted paths, such as "hidden.weight".
  NamedTensors named_parameters() const;
  NamedTensors named_buffers() const;

  /// Returns the parameters and buffers without copying. A shared tensor appears under each name.
  NamedTensors state_dict() const;
  /// Copies the values of `saved`, converting as needed. Throws without modifying the module if a
  /// shape differs or, with `strict`, if a key is missing or unexpected. A shared tensor needs only
  /// one of its names.
  IncompatibleKeys load_state_dict(NamedTensors saved, bool strict = true) const;
  /// Like `load_state_dict(load(path))`, but holds one tensor of the file at a time. The whole file
  /// is read and checked before the module is modified.
  IncompatibleKeys load_weights(const std::string& path,
                                const LoadWeightsOptions& options = {}) const;
  /// Runs the checks of `load_state_dict` without copying.
  IncompatibleKeys check_state_dict(const NamedTensors& saved, bool strict = true) const;

  /// Sets the mode, and calls each child's `train`. Override either overload, and call
  /// `Module::train` from it.
  virtual void train(bool on = true) const;
  virtual void train(bool on = true);
  void eval() const { train(false); }
  bool is_training() const;
  void zero_grad() const;
  /// Pass false to freeze the parameters.
  void requires_grad_(bool required = true) const;
  /// Converts parameters, their gradients and buffers in place. A dtype applies to floating-point
  /// tensors only, and a memory format to those of its rank.
  void to(const TensorOptions& options) const;

  // Hooks run in `Callable::operator()` and receive the first input and first output. If a hook
  // returns a defined tensor, it replaces the input (pre-hook) or the output.
  unsigned register_forward_pre_hook(std::function<Tensor(const Tensor& input)> hook) const;
  unsigned register_forward_hook(
      std::function<Tensor(const Tensor& input, const Tensor& output)> hook) const;
  void remove_hook(unsigned id) const;

  Tensor register_parameter(std::string name, Tensor parameter);
  Tensor register_buffer(std::string name, Tensor buffer);
  /// The child's `train` is called on the returned handle, or on the one that it is moved to. Once
  /// that is destroyed, it is called on `child`, and then on a copy.
  template <std::derived_from<Module> Child>
  Child register_module(std::string name, const Child& child) {
    return register_handle<Child>(std::move(name), child, &child);
  }
  template <std::derived_from<Module> Child>
  Child register_module(std::string name, Child&& child) {
    return register_handle<Child>(std::move(name), std::forward<Child>(child), nullptr);
  }

  /// The tree of modules and the number of parameters.
  std::string summary(const std::type_info& type) const;

 protected:
  bool has_hooks() const;
  Tensor after_pre_hooks(Tensor input) const;
  Tensor after_hooks(const Tensor& input, Tensor output) const;

 private:
  struct State;

  /// The address of one handle, which follows its moves. A copy of the handle has none.
  struct Location {
    Location() = default;
    Location(const Location&) noexcept {}
    // NOLINTNEXTLINE(bugprone-unhandled-self-assignment): nothing is assigned.
    Location& operator=(const Location&) noexcept { return *this; }

    std::shared_ptr<const Module*> address;
  };

  template <class Child>
  static constexpr bool kInheritsTrain =
      requires(void (Module::*for_const)(bool) const, void (Module::*for_mutable)(bool)) {
        for_const = &Child::train;
        for_mutable = &Child::train;
      };

  template <class Child, class Source>
  Child register_handle(std::string name, Source&& source, const Module* original) {
    Child child = std::forward<Source>(source);
    std::shared_ptr<const Module> copy;
    if constexpr (!kInheritsTrain<Child>) {
      if constexpr (std::copy_constructible<Child>) copy = std::make_shared<Child>(child);
    }
    add_child(std::move(name), child, original, std::move(copy));
    return child;
  }

  void add_child(std::string name, const Module& child, const Module* original,
                 std::shared_ptr<const Module> copy);
  std::weak_ptr<const Module*> track_location() const;
  void set_mode(bool on) const;

  std::shared_ptr<State> state_;
  mutable Location location_;
};

template <std::derived_from<Module> Type>
std::string to_string(const Type& module) {
  return module.summary(typeid(Type));
}

template <std::derived_from<Module> Type, class Traits>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out,
                                             const Type& module) {
  return out << to_string(module);
}

/// CRTP base that adds a call operator, which runs `Self::forward` and the module's hooks.
template <class Self>
struct Callable : Module {
  using Module::Module;

  template <class... Rest>
  auto operator()(const Tensor& input, Rest&&... rest) const {
    const Self& self = static_cast<const Self&>(*this);
    if (!has_hooks()) return self.forward(input, std::forward<Rest>(rest)...);
    const Tensor hooked_input = after_pre_hooks(input);
    auto result = self.forward(hooked_input, std::forward<Rest>(rest)...);
    if constexpr (std::same_as<decltype(result), Tensor>)
      result = after_hooks(hooked_input, result);
    else if constexpr (requires { std::get<0>(result) = hooked_input; })
      std::get<0>(result) = after_hooks(hooked_input, std::get<0>(result));
    return result;
  }
};

/// A module without parameters, made from a function.
struct Functional : Callable<Functional> {
  explicit Functional(std::function<Tensor(const Tensor&)> function,
                      std::string description = "Functional")
      : Callable(std::move(description)), forward(std::move(function)) {}

  std::function<Tensor(const Tensor&)> forward;
};

/// Runs modules or plain functions in sequence. By default each is named by its index.
class Sequential : public Callable<Sequential> {
 public:
  template <class... Layers>
    requires(sizeof...(Layers) != 1 || !(std::same_as<Layers, Sequential> && ...))
  explicit(sizeof...(Layers) == 1) Sequential(Layers... layers) : Callable("Sequential") {
    (push_back(std::move(layers)), ...);
  }

  template <class Layer>
  void push_back(Layer layer) {
    push_back(std::to_string(size()), std::move(layer));
  }

  template <class Layer>
  void push_back(std::string name, Layer layer) {
    if constexpr (!std::derived_from<Layer, Module>)
      push_back(std::move(name), Functional(std::move(layer)));
    else if constexpr (std::invocable<Layer, Tensor>)
      layers_->emplace_back(register_module(std::move(name), std::move(layer)));
    else
      layers_->emplace_back([module = register_module(std::move(name), std::move(layer))](
                                const Tensor& x) { return module.forward(x); });
  }

  std::size_t size() const { return layers_->size(); }

  Tensor forward(Tensor x) const {
    for (const auto& layer : *layers_) x = layer(x);
    return x;
  }

 private:
  using Layers = std::vector<std::function<Tensor(const Tensor&)>>;
  std::shared_ptr<Layers> layers_ = std::make_shared<Layers>();
};

template <std::derived_from<Module> Child>
class ModuleList : public Module {
 public:
  ModuleList() : Module("ModuleList") {}
  /// Constructs `count` children, each from `args`.
  template <class... Args>
  explicit ModuleList(int64_t count, const Args&... args) : ModuleList() {
    while (std::ssize(*children_) < count) push_back(Child(args...));
  }

  void push_back(Child child) {
    children_->push_back(register_module(std::to_string(size()), std::move(child)));
  }
  std::size_t size() const { return children_->size(); }
  const Child& operator[](std::size_t i) const { return children_->at(i); }
  auto begin() const { return children_->cbegin(); }
  auto end() const { return children_->cend(); }

 private:
  std::shared_ptr<std::deque<Child>> children_ = std::make_shared<std::deque<Child>>();
};

template <std::derived_from<Module> Child>
class ModuleDict : public Module {
 public:
  using Entry = std::pair<std::string, Child>;

  ModuleDict(std::initializer_list<Entry> children = {}) : Module("ModuleDict") {
    for (const auto& [name, child] : children) insert(name, child);
  }

  void insert(const std::string& name, Child child) {
    children_->entries.emplace_back(name, register_module(name, std::move(child)));
    children_->indices.emplace(name, children_->indices.size());
  }
  const Child& operator[](std::string_view name) const {
    const auto found = children_->indices.find(name);
    if (found == children_->indices.end())
      throw Error("ModuleDict: there is no module named '" + std::string(name) + "'");
    return children_->entries[found->second].second;
  }
  auto begin() const { return children_->entries.cbegin(); }
  auto end() const { return children_->entries.cend(); }

 private:
  struct Children {
    std::deque<Entry> entries;
    std::map<std::string, std::size_t, std::less<>> indices;
  };
  std::shared_ptr<Children> children_ = std::make_shared<Children>();
};

}  // namespace rote::nn
#pragma GCC visibility pop
