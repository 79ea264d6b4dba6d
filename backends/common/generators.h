// Validates a call's attributes and creates its generator from backends/common/distributions.h.
#pragma once

#include <math.h>

#include <limits>

#include "backends/common/distributions.h"
#include "backends/common/kernels.h"
#include "base/fail.h"
#include "runtime/device/random.h"

namespace rote::generators {

struct Uniform {
  static constexpr const char* kOp = "uniform";
  static constexpr const char* kDistribution = "Uniform";
  static constexpr bool kFloatingOnly = true;

  template <class T>
  static distributions::Uniform<T> make(const KernelArgs& args) {
    using R = distributions::Real<T>;
    const auto [from, to] = args.attrs<UniformAttrs>();
    const auto range = static_cast<R>(to - from);
    if (!(range >= 0 && std::isfinite(range)))
      fail("from must not exceed to, and the range must be finite, got [{}, {})", from, to);
    return {detail::next_random_stream(), static_cast<R>(from), range,
            static_cast<R>(distributions::cast_to<T>(to))};
  }
};

struct Normal {
  static constexpr const char* kOp = "normal";
  static constexpr const char* kDistribution = "Normal";
  static constexpr bool kFloatingOnly = true;

  template <class T>
  static distributions::Normal<T> make(const KernelArgs& args) {
    using R = distributions::Real<T>;
    const auto& attrs = args.attrs<NormalAttrs>();
    return {detail::next_random_stream(), static_cast<R>(attrs.mean), static_cast<R>(attrs.std)};
  }
};

/// Throws unless T exactly represents `value` and every integer between it and zero.
template <class T>
void check_exactly_representable(Index value) {
  constexpr Dtype kDtype = dtype_of<T>();
  constexpr int kDigits = get_traits(kDtype).digits;
  const bool exact = std::is_integral_v<T>
                         ? static_cast<Index>(distributions::cast_to<T>(value)) == value
                         : std::abs(static_cast<double>(value)) <= std::ldexp(1.0, kDigits);
  if (!exact) fail("{} cannot hold every integer up to {}", kDtype, value);
}

struct Randint {
  static constexpr const char* kOp = "randint";
  static constexpr const char* kDistribution = "Randint";
  static constexpr bool kFloatingOnly = false;

  template <class T>
  static distributions::Randint<T> make(const KernelArgs& args) {
    const auto [low, high] = args.attrs<RandintAttrs>();
    if (low >= high) fail("low must be less than high, got [{}, {})", low, high);
    check_exactly_representable<T>(low);
    check_exactly_representable<T>(high - 1);
    const auto first = static_cast<std::uint64_t>(low);
    return {detail::next_random_stream(), first, static_cast<std::uint64_t>(high) - first};
  }
};

struct Arange {
  static constexpr const char* kOp = "arange";
  static constexpr const char* kDistribution = "Arange";
  static constexpr bool kFloatingOnly = false;

  template <class T>
  static distributions::Arange<T> make(const KernelArgs& args) {
    const auto& [start, step] = args.attrs<ArangeAttrs>();
    const bool floating = start.isFloatingPoint() || step.isFloatingPoint();
    const distributions::Arange<T> range = {floating, start.toDouble(), step.toDouble(),
                                            floating ? 0 : start.to<std::uint64_t>(),
                                            floating ? 0 : step.to<std::uint64_t>()};
    for (const Index i : {Index{0}, args.output().numel() - 1})
      (floating ? Scalar(range.floating_at(i)) : Scalar(range.integer_at(i)))
          .require_fit(dtype_of<T>());
    return range;
  }
};

/// Calls `attach(op, kernel)` for each generator, where `Fill<Generator, T>` makes the launch.
template <template <class, class> class Fill, class Attach>
void attach_all(const Attach& attach) {
  const auto attach_one = [&]<class Generator>(Generator) {
    const auto prepare = [](KernelSetup& setup) {
      setup.read_as(0, setup.input(0));
      return visit_dtype(setup.output().dtype(), [&]<class T>(T) -> Launch {
        if constexpr (Generator::kFloatingOnly && std::is_integral_v<T>) return {};
        else return Fill<Generator, T>(setup);
      });
    };
    attach(Generator::kOp, Kernel{.name = "by position",
                                  .dtypes = Generator::kFloatingOnly ? kFloatingDtypes : kAllDtypes,
                                  .prepare = prepare,
                                  .priority = kGeneralPriority});
  };
  attach_one(Uniform());
  attach_one(Normal());
  attach_one(Randint());
  attach_one(Arange());
}

}  // namespace rote::generators
