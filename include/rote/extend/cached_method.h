#pragma once

#include <functional>
#include <string>

#include "rote/extend/op.h"
#include "rote/extend/result_cache.h"

#pragma GCC visibility push(default)
namespace rote {

/// The op, operand types and attributes of a call, without shapes or values.
class Signature {
 public:
  Signature(const Op& op, ArrayRef<Operand> inputs, AttrsRef attrs = {});

  const Op& op() const { return *op_; }
  ArrayRef<OperandType> inputs() const { return inputs_; }
  AttrsRef attrs() const { return attrs_; }

  void add_to(Key& key) const;
  static const KeyReader kKeyReader;
  std::uint64_t devices() const;
  /// Returns a signature with only the `Affects::Everything` attributes, which `copy` owns.
  Signature as_keyed(Attrs& copy) const;

 private:
  const Op* op_;
  SmallVector<OperandType, 8> inputs_;
  AttrsRef attrs_;
};

/// A memoized function of a signature and `Extra` arguments. An entry is invalidated by any
/// registration on its op, and by finalizing the device of an input or a Device in `Extra`.
template <class Result, class... Extra>
class CachedMethod {
 public:
  using Compute = std::function<Result(const Signature&, const Extra&...)>;

  CachedMethod(std::string name, Compute compute, CacheLimits limits = {})
      : cache_(std::move(name), limits, &Signature::kKeyReader), compute_(std::move(compute)) {}

  Result operator()(const Signature& signature, const Extra&... extra) const {
    const CallScope scope;
    return get(scope, signature, extra...);
  }

  /// Like `operator()`, but returns a reference that is valid until the outermost scope ends.
  template <class Scope>
  const Result& get(const Scope& scope, const Signature& signature, const Extra&... extra) const {
    Key key;
    signature.add_to(key);
    (key.add(extra), ...);
    return cache_.get(scope, key, [&](CacheDependencies& dependencies) {
      dependencies = {.subject = &signature.op(),
                      .devices = (signature.devices() | ... | device_bit(extra))};
      Attrs attrs;
      return compute_(signature.as_keyed(attrs), extra...);
    });
  }

 private:
  template <class T>
  static std::uint64_t device_bit(const T& extra) {
    if constexpr (std::same_as<T, Device>) return extra.bit();
    else return 0;
  }

  ResultCache<Result> cache_;
  Compute compute_;
};

}  // namespace rote
#pragma GCC visibility pop
