// The op registry. Registration is safe at any time outside a call, and invalidates the cached
// results that it affects.
#pragma once

#include <deque>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "rote/extend/function.h"
#include "rote/extend/gradient.h"
#include "rote/extend/inference.h"

// Ops have process lifetime, so references to them outlive the temporaries passed at registration.
#pragma GCC diagnostic push
#if __GNUC__ >= 13
#pragma GCC diagnostic ignored "-Wdangling-reference"
#endif

#pragma GCC visibility push(default)
namespace rote {

namespace detail {

struct Overload;
struct Registry;

std::size_t table_id(std::string_view name, const std::type_info& type);

struct Setting {
  std::size_t table;
  int priority;
  std::shared_ptr<const void> value;
};

}  // namespace detail

/// A typed per-op property in the registry. For each op, the highest-priority value applies.
template <class T>
class OpTable {
 public:
  using Value = T;

  /// Tables with the same name are the same table, and must have the same `T`.
  explicit OpTable(std::string_view name) : id_(detail::table_id(name, typeid(T))) {}
  consteval explicit OpTable(std::size_t builtin_id) : id_(builtin_id) {}

  std::size_t id() const { return id_; }

 private:
  std::size_t id_;
};

/// The output may be written over the input, if they have the same dtype and layout.
struct InPlacePair {
  std::size_t input;
  std::size_t output = 0;
};

/// A call for which the op's storage rule chose its sparse kernel.
struct SparseCall {
  const Op& op;
  ArrayRef<Operand> inputs;
  AttrsRef attrs;
  StorageType storage;  ///< `storage`, `dtype` and `sizes` describe the result.
  Dtype dtype;
  IntArrayRef sizes;
  Tensor target;  ///< The tensor that the result will overwrite, if any. The kernel may return it.
};

/// A composite kernel: computes the op's single result with other ops, which provide autograd and
/// device support. Returning an undefined tensor falls back to the dense kernel.
using SparseKernel = std::function<Tensor(const SparseCall&)>;

inline constexpr OpTable<ShapeRule> kShapeRule(0UL);
inline constexpr OpTable<TypeRule> kTypeRule(1UL);
inline constexpr OpTable<StorageRule> kStorageRule(2UL);
inline constexpr OpTable<LayoutRule> kLayoutRule(3UL);
inline constexpr OpTable<Gradient> kGradient(4UL);
inline constexpr OpTable<std::vector<InPlacePair>> kInPlace(5UL);
/// False if the same inputs and seed can give different bits. True if unset.
inline constexpr OpTable<bool> kDeterministic(6UL);
/// True if the inputs and outputs may be on different devices. False if unset.
inline constexpr OpTable<bool> kCrossesDevices(7UL);
inline constexpr OpTable<SparseKernel> kSparseKernel(8UL);
/// The dtype to which an AutocastGuard casts the op's non-float64 inputs. No cast if unset.
enum class Autocast : std::uint8_t { Narrow, Float32 };
inline constexpr OpTable<Autocast> kAutocast(9UL);

/// Applies its table values to every member op, whether the op joins before or after `set`.
class OpGroup {
 public:
  static constexpr int kDefaultPriority = 1;

  template <class T>
  OpGroup& set(OpTable<T> table, std::type_identity_t<T> value, int priority = kDefaultPriority) {
    return add({table.id(), priority, std::make_shared<const T>(std::move(value))});
  }

 private:
  friend class Op;
  OpGroup& add(detail::Setting setting);

  std::vector<detail::Setting> settings_;
  std::vector<Op*> members_;
};

/// Returns the group called `name`, creating it on first use.
OpGroup& op_group(std::string_view name);

struct ArgumentFlags {
  bool optional = false;   ///< An input that may be undefined, or omitted if trailing.
  bool mutated = false;    ///< An input that the kernel mutates.
  bool auxiliary = false;  ///< A non-differentiable output that only the gradient rule uses.
};

struct Argument {
  std::string name;
  std::string doc;
  ArgumentFlags flags = {};
};
using Arguments = std::vector<Argument>;
using ArgumentRule = std::function<Arguments(AttrsRef)>;

class Op {
 public:
  explicit Op(std::string name) : name_(std::move(name)) {}
  Op(const Op&) = delete;
  Op& operator=(const Op&) = delete;

  Op& alias(std::string name);
  Op& input(std::string name, std::string doc, ArgumentFlags flags = {});
  /// An op that declares no output has one, named "out".
  Op& output(std::string name, std::string doc, ArgumentFlags flags = {});
  /// For arguments whose number or names depend on the attributes.
  Op& inputs_from(ArgumentRule rule);
  Op& outputs_from(ArgumentRule rule);

  /// Every member of the struct must be declared.
  template <class Struct, class T>
  Op& attribute(T Struct::* member, std::string name, std::string doc,
                AttributeOptions options = {}) {
    const Struct sample{};
    const auto offset =
        reinterpret_cast<const char*>(&(sample.*member)) - reinterpret_cast<const char*>(&sample);
    return declare(detail::kAttrsType<Struct>, detail::member_count<Struct>(),
                   {std::move(name), std::move(doc), std::move(options), detail::field_type<T>(),
                    static_cast<std::size_t>(offset)});
  }
  /// Declares the attributes that `other` has.
  Op& copy_attributes(const Op& other);

  /// The value with the higher priority wins. Two at one priority are an error.
  template <class T>
  Op& set(OpTable<T> table, std::type_identity_t<T> value, int priority = kDefaultPriority) {
    return add({table.id(), priority, std::make_shared<const T>(std::move(value))});
  }
  Op& join(OpGroup& group);
  /// Two kernels for one device and dtype at one priority are an error.
  Op& kernel(Kernel kernel);

  Op& shape(ShapeRule rule) { return set(kShapeRule, std::move(rule)); }
  Op& dtype(TypeRule rule) { return set(kTypeRule, std::move(rule)); }
  Op& storage(StorageRule rule) { return set(kStorageRule, std::move(rule)); }
  Op& layout(LayoutRule rule) { return set(kLayoutRule, std::move(rule)); }
  Op& in_place(std::vector<InPlacePair> pairs) { return set(kInPlace, std::move(pairs)); }
  Op& deterministic(bool is_deterministic) { return set(kDeterministic, is_deterministic); }
  Op& gradient(std::vector<Saved> reads, std::function<void(const Backward&)> backward) {
    return set(kGradient, {std::move(reads), std::move(backward)});
  }

  const std::string& name() const { return name_; }
  const std::string& description() const;
  /// True if the op is only a public function's decomposition, and has no rules or kernels. It
  /// takes `override_function` instead, and `call` only by name.
  bool is_composite() const { return !is_primitive_; }
  /// The overloads of the public function with this name, if there is one.
  std::vector<FunctionSchema> get_function_schemas() const;
  const std::vector<std::string>& aliases() const { return aliases_; }
  const AttributeSchema& schema() const { return schema_; }
  Arguments inputs(AttrsRef attrs = {}) const;
  Arguments outputs(AttrsRef attrs = {}) const;
  const std::deque<Kernel>& kernels() const { return kernels_; }
  /// Returns the highest-priority value, or null. The pointer is valid for the process lifetime.
  template <class T>
  const T* find(OpTable<T> table) const {
    return static_cast<const T*>(find(table.id()));
  }
  template <class T>
  T find_or(OpTable<T> table, std::type_identity_t<T> fallback) const {
    const T* found = find(table);
    return found != nullptr ? *found : fallback;
  }

  /// Errors name the op and the attribute.
  Attrs parse(const AttributeStrings& values) const;
  /// The description, arguments and attributes, as text.
  std::string help() const;

 private:
  friend class OpGroup;
  friend struct detail::Registry;
  friend Op& define_op(std::string_view name, std::string description);
  Op& declare(const detail::AttrsType& type, std::size_t member_count, Attribute attribute);
  Op& add(detail::Setting setting);
  void check_priority_conflict(const detail::Setting& setting) const;
  void apply(detail::Setting setting);
  const void* find(std::size_t table) const;
  void require_primitive() const;

  AttributeSchema schema_;
  std::string name_;
  std::string description_;
  std::vector<std::string> aliases_;
  Arguments inputs_;
  Arguments outputs_;
  ArgumentRule input_rule_;
  ArgumentRule output_rule_;
  std::vector<std::vector<detail::Setting>> settings_;  // Per table, highest priority first.
  std::deque<Kernel> kernels_;
  std::vector<detail::Overload*> overloads_;
  bool is_primitive_ = false;
};

/// Registers a new op and returns it for further configuration. No primitive op may have `name`.
Op& define_op(std::string_view name, std::string description);
/// Returns an existing op by name or alias, to call it or extend its registration.
Op& find_op(std::string_view name);
/// Sorted by name.
std::vector<const Op*> all_ops();

}  // namespace rote
#pragma GCC visibility pop
#pragma GCC diagnostic pop
