#include "rote/extend/attributes.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/fail.h"
#include "runtime/registry/attribute_text.h"

namespace rote {
namespace {

using detail::Choice;

template <class T>
constexpr bool kIsOptional = requires(T value) { value.has_value(); };

// Calls `fn` with the member's value.
template <class Fn>
decltype(auto) visit_value(const Attribute& attribute, const void* attrs, const Fn& fn) {
  const void* member = static_cast<const char*>(attrs) + attribute.offset;
  return std::visit(
      [&]<class T>(std::type_identity<T>) {
        if constexpr (std::same_as<T, Choice>) {
          Choice choice{};  // The member is another enum, which may not be read through this type.
          std::memcpy(&choice, member, sizeof choice);
          return fn(choice);
        } else {
          return fn(*static_cast<const T*>(member));
        }
      },
      attribute.type);
}

template <class T>
void assign(const Attribute& attribute, void* attrs, const T& value) {
  void* member = static_cast<char*>(attrs) + attribute.offset;
  if constexpr (std::same_as<T, Choice>) std::memcpy(member, &value, sizeof value);
  else *static_cast<T*>(member) = value;
}

template <class T>
bool in_bounds(const T& value, const AttributeOptions& options) {
  if constexpr (std::same_as<T, Choice>) {
    return static_cast<std::size_t>(value) < options.choices.size();
  } else if constexpr (std::is_arithmetic_v<T>) {
    const auto number = static_cast<double>(value);
    return (number >= options.min && number <= options.max) ||
           (std::isinf(options.min) && std::isinf(options.max));
  } else if constexpr (std::same_as<T, Scalar>) {
    return in_bounds(value.toDouble(), options);
  } else if constexpr (std::same_as<T, Dims>) {
    return std::ranges::all_of(value,
                               [&](std::int64_t element) { return in_bounds(element, options); });
  } else if constexpr (kIsOptional<T>) {
    return !value || in_bounds(*value, options);
  } else {
    return true;
  }
}

[[noreturn]] void fail_bounds(const Attribute& attribute, AttrsRef attrs) {
  const AttributeOptions& options = attribute.options;
  std::string bound = formatted("between {} and {}", options.min, options.max);
  if (!options.choices.empty()) bound = attribute.type_name();
  else if (std::isinf(options.max)) bound = formatted("at least {}", options.min);
  else if (std::isinf(options.min)) bound = formatted("at most {}", options.max);
  fail("attribute '{}' must be {}, not {}", attribute.name, bound, attribute.value_in(attrs));
}

}  // namespace

void AttrsRef::compare_types(const detail::AttrsType& type) const {
  if (type_ == nullptr || type_->id != type.id)
    fail("the attribute struct has a different type than the op declares");
}

void Attrs::construct(AttrsRef original) {
  const detail::AttrsType& type = *original.type();
  void* data = detail::pool_allocate(type.bytes);
  try {
    type.construct(data, original.data());
  } catch (...) {
    detail::pool_free(data, type.bytes);
    throw;
  }
  held_ = {data, &type};
}

void Attrs::destroy() noexcept {
  held_.type()->destroy(data());
  detail::pool_free(data(), held_.type()->bytes);
}

std::string Attribute::type_name() const {
  return std::visit([&]<class T>(std::type_identity<T>) { return detail::Text<T>::name(options); },
                    type);
}

std::string Attribute::value_in(AttrsRef attrs) const {
  return visit_value(*this, attrs.data(), [&]<class T>(const T& value) {
    return detail::Text<T>::write(value, options);
  });
}

void AttributeSchema::declare(const detail::AttrsType& type, std::size_t member_count,
                              Attribute attribute) {
  if (attributes_.empty()) defaults_ = Attrs(AttrsRef(nullptr, &type));
  defaults().require_type(type);
  for (const Attribute& other : attributes_) {
    if (other.name == attribute.name || other.offset == attribute.offset)
      fail("attribute '{}' is declared twice", attribute.name);
  }
  member_count_ = member_count;
  attributes_.push_back(std::move(attribute));
}

void AttributeSchema::require_complete() const {
  if (attributes_.size() != member_count_) {
    fail("its attribute struct has {} members, but only {} are declared", member_count_,
         attributes_.size());
  }
}

void AttributeSchema::require_own_type(AttrsRef attrs) const {
  if (attributes_.empty()) fail("takes no attributes");
  attrs.require_type(*defaults().type());
}

void AttributeSchema::add_to(Key& key, AttrsRef attrs, Affects level) const {
  for (const Attribute& attribute : attributes_) {
    visit_value(attribute, attrs.data(), [&]<class T>(const T& value) {
      if (!in_bounds(value, attribute.options)) [[unlikely]]
        fail_bounds(attribute, attrs);
      if (attribute.options.affects > level) return;
      if constexpr (std::same_as<T, Scalar>) {
        key.add(value.type());
        value.isFloatingPoint() ? key.add(value.toDouble()) : key.add(value.toLong());
      } else {
        key.add(value);
      }
    });
  }
}

std::vector<const Attribute*> AttributeSchema::map_words_to_attributes(
    ArrayRef<std::uint64_t> words, Affects level) const {
  std::vector<const Attribute*> owners;
  for (const Attribute& attribute : attributes_) {
    if (attribute.options.affects > level) continue;
    const std::uint64_t first = words[owners.size()];
    const std::size_t extra_words = std::visit(
        [&]<class T>(std::type_identity<T>) -> std::size_t {
          if constexpr (std::same_as<T, std::string>) return (first + 7) / 8;
          else if constexpr (std::same_as<T, Dims> || kIsOptional<T>) return first;
          else return std::same_as<T, Scalar> ? 1 : 0;
        },
        attribute.type);
    owners.insert(owners.end(), 1 + extra_words, &attribute);
  }
  return owners;
}

AttrsRef AttributeSchema::visible(AttrsRef attrs, Affects level, Attrs& copy) const {
  const auto hidden = [&](const Attribute& attribute) { return attribute.options.affects > level; };
  if (std::ranges::none_of(attributes_, hidden)) return attrs;
  copy = Attrs(attrs);
  for (const Attribute& attribute : attributes_) {
    if (hidden(attribute))
      visit_value(attribute, defaults().data(),
                  [&](const auto& value) { assign(attribute, copy.data(), value); });
  }
  return copy;
}

Attrs AttributeSchema::parse(const AttributeStrings& values) const {
  Attrs attrs(defaults());
  const auto count_occurrences = [&](const std::string& name) {
    return std::ranges::count(values, name, &AttributeStrings::value_type::first);
  };
  for (const auto& [name, text] : values) {
    const auto attribute = std::ranges::find(attributes_, name, &Attribute::name);
    if (attribute == attributes_.end()) {
      fail("has no attribute '{}'; it has {}", name,
           attributes_.empty() ? "none"
                               : joined(attributes_, [](const Attribute& a) { return a.name; }));
    }
    if (count_occurrences(name) > 1) fail("attribute '{}' is given twice", name);
    std::visit(
        [&]<class T>(std::type_identity<T>) {
          T value{};
          if (!detail::Text<T>::read(detail::trim_whitespace(text), attribute->options, value)) {
            fail("attribute '{}' must be {}, not '{}'", name, attribute->type_name(), text);
          }
          assign(*attribute, attrs.data(), value);
          if (!in_bounds(value, attribute->options)) fail_bounds(*attribute, attrs);
        },
        attribute->type);
  }
  for (const Attribute& attribute : attributes_) {
    if (attribute.options.required && count_occurrences(attribute.name) == 0)
      fail("attribute '{}' is required", attribute.name);
  }
  return attrs;
}

}  // namespace rote
