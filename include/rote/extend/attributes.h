// An op's attributes are a plain struct. Its members' initialisers are their defaults.
#pragma once

#include <limits>
#include <optional>
#include <string>
#include <typeinfo>
#include <variant>
#include <vector>

#include "rote/dtype.h"
#include "rote/extend/key.h"

#pragma GCC visibility push(default)
namespace rote {

/// Which cached decisions an attribute can affect. All other decisions see its default value, so a
/// cache key can never omit an attribute that its result depends on.
enum class Affects : std::uint8_t {
  Everything,  ///< In every key.
  Plan,        ///< Shapes and kernel set-up, like an axis or a stride. In the plan's key.
  Values,      ///< Only the running kernel and the gradient, like a learning rate. In no key.
};

struct AttributeOptions {
  Affects affects = Affects::Everything;
  bool required = false;  ///< Must be specified in a call by name.
  double min = -std::numeric_limits<double>::infinity();
  double max = std::numeric_limits<double>::infinity();
  std::vector<std::string> choices = {};  ///< An enum's names, in order.
};

namespace detail {

/// Represents any enum whose underlying type is int64_t.
enum class Choice : std::int64_t {};

template <class... T>
using OneOfTypes = std::variant<std::type_identity<T>...>;
using FieldType =
    OneOfTypes<bool, std::int64_t, double, Scalar, Choice, Dims, std::string,
               std::optional<std::int64_t>, std::optional<double>, std::optional<Dtype>>;

template <class T>
FieldType field_type() {
  if constexpr (std::is_enum_v<T>) {
    static_assert(std::same_as<std::underlying_type_t<T>, std::int64_t>,
                  "declare the enum `: int64_t`");
    return std::type_identity<Choice>();
  } else {
    return std::type_identity<T>();
  }
}

struct AnyMember {
  template <class T>
  operator T() const;
};

template <class Struct, class... Members>
consteval std::size_t member_count() {
  if constexpr (requires { Struct{Members{}..., AnyMember{}}; })
    return member_count<Struct, Members..., AnyMember>();
  else return sizeof...(Members);
}

struct AttrsType {
  const std::type_info& id;
  std::size_t bytes;
  void (*construct)(void* at, const void* original);  ///< The defaults if `original` is null.
  void (*destroy)(void* at);
};

template <class Struct>
inline constexpr AttrsType kAttrsType = {typeid(Struct), sizeof(Struct),
                                         [](void* at, const void* original) {
                                           original != nullptr
                                               ? new (at)
                                                     Struct(*static_cast<const Struct*>(original))
                                               : new (at) Struct{};
                                         },
                                         [](void* at) { static_cast<Struct*>(at)->~Struct(); }};

}  // namespace detail

/// A type-erased, non-owning reference to an attribute struct. Empty means the op's defaults.
class AttrsRef {
 public:
  AttrsRef() = default;
  template <class Struct>
    requires std::is_aggregate_v<Struct>
  AttrsRef(const Struct& attrs) : data_(&attrs), type_(&detail::kAttrsType<Struct>) {}
  AttrsRef(const void* data, const detail::AttrsType* type) : data_(data), type_(type) {}

  template <class Struct>
  const Struct& as() const {
    require_type(detail::kAttrsType<Struct>);
    return *static_cast<const Struct*>(data_);
  }
  void require_type(const detail::AttrsType& type) const {
    if (type_ != &type) [[unlikely]]
      compare_types(type);
  }
  const void* data() const { return data_; }
  const detail::AttrsType* type() const { return type_; }

 private:
  // Each shared object may have its own copy of an AttrsType.
  void compare_types(const detail::AttrsType& type) const;

  const void* data_ = nullptr;
  const detail::AttrsType* type_ = nullptr;
};

/// A type-erased, owning copy of an attribute struct.
class Attrs {
 public:
  Attrs() = default;
  explicit Attrs(AttrsRef original) {
    if (original.type() != nullptr) construct(original);
  }
  Attrs(Attrs&& other) noexcept : held_(std::exchange(other.held_, {})) {}
  Attrs& operator=(Attrs&& other) noexcept {
    std::swap(held_, other.held_);
    return *this;
  }
  ~Attrs() {
    if (held_.type() != nullptr) destroy();
  }

  operator AttrsRef() const { return held_; }
  void* data() { return const_cast<void*>(held_.data()); }

 private:
  void construct(AttrsRef original);
  void destroy() noexcept;

  AttrsRef held_;
};

struct Attribute {
  std::string name;
  std::string doc;
  AttributeOptions options;
  detail::FieldType type;
  std::size_t offset;

  /// "int", "list of ints", "one of none, mean, sum".
  std::string type_name() const;
  std::string value_in(AttrsRef attrs) const;
};

using AttributeStrings = std::vector<std::pair<std::string, std::string>>;

/// The declared members of one op's attribute struct.
class AttributeSchema {
 public:
  void declare(const detail::AttrsType& type, std::size_t member_count, Attribute attribute);

  const std::vector<Attribute>& attributes() const { return attributes_; }
  AttrsRef defaults() const { return defaults_; }
  /// Throws unless every member of the struct is declared.
  void require_complete() const;
  /// Returns `attrs` after checking that it is this op's struct, or the defaults if it is empty.
  AttrsRef resolve(AttrsRef attrs) const {
    if (attrs.type() == nullptr) return defaults_;
    if (attrs.type() != defaults().type()) [[unlikely]]
      require_own_type(attrs);
    return attrs;
  }
  /// Checks all bounds, and appends to `key` the attributes that are visible at `level`.
  void add_to(Key& key, AttrsRef attrs, Affects level) const;
  /// Maps each key word that `add_to` appended to the attribute that it encodes.
  std::vector<const Attribute*> map_words_to_attributes(ArrayRef<std::uint64_t> words,
                                                        Affects level) const;
  /// Returns `attrs` with the attributes not visible at `level` reset to their defaults. If that
  /// needs a copy, `copy` owns it.
  AttrsRef visible(AttrsRef attrs, Affects level, Attrs& copy) const;
  Attrs parse(const AttributeStrings& values) const;

 private:
  void require_own_type(AttrsRef attrs) const;

  std::vector<Attribute> attributes_;
  Attrs defaults_;
  std::size_t member_count_ = 0;
};

}  // namespace rote
#pragma GCC visibility pop
