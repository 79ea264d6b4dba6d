#include "backends/cpu/simd/targets.h"
#define HWY_TARGET_INCLUDE "backends/cpu/loops/convert.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rote::cpu::HWY_NAMESPACE {
namespace {

template <class To, class From>
HWY_INLINE To cast(From value) {
  if constexpr (std::same_as<To, From>) {
    return value;
  } else if constexpr (std::same_as<From, Half>) {
    return cast<To>(hwy::F32FromF16(hwy::BitCastScalar<hwy::float16_t>(value.bits)));
  } else if constexpr (std::same_as<From, BFloat16>) {
    return cast<To>(hwy::F32FromBF16(hwy::BitCastScalar<hwy::bfloat16_t>(value.bits)));
  } else if constexpr (std::same_as<To, Half>) {
    return std::bit_cast<Half>(hwy::F16FromF32(static_cast<float>(value)));
  } else if constexpr (std::same_as<To, BFloat16>) {
    return std::bit_cast<BFloat16>(hwy::BF16FromF32(static_cast<float>(value)));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                       !std::same_as<To, bool>) {
    // Converting NaN or an out-of-range value is undefined in C++; this matches the x86 result.
    using Via = std::conditional_t<sizeof(To) == 8, std::int64_t, std::int32_t>;
    constexpr auto kLowest = static_cast<From>(std::numeric_limits<Via>::min());
    return static_cast<To>(static_cast<Via>(std::abs(value) < -kLowest ? value : kLowest));
  } else {
    return static_cast<To>(value);
  }
}

template <class T>
using Lane16 = std::conditional_t<std::same_as<T, Half>, hwy::float16_t, hwy::bfloat16_t>;

// Without F16C instructions, Highway's vector conversions of float16 lose infinity and NaN.
template <class T>
constexpr bool kHasVector16 =
    std::same_as<T, BFloat16> || (std::same_as<T, Half> && HWY_TARGET <= HWY_AVX2);

// Converts between float32 and 16-bit floats; compilers auto-vectorize every other conversion.
// Returns the number of elements converted.
template <class To, class From>
HWY_INLINE Index convert_full_packs([[maybe_unused]] To* to, [[maybe_unused]] const From* from,
                                    [[maybe_unused]] Index count) {
  [[maybe_unused]] constexpr hn::ScalableTag<float> kWide;
  Index i = 0;
  if constexpr (std::same_as<To, BFloat16> && std::same_as<From, float>) {
    // Two packs share the shuffles.
    const hn::Repartition<Lane16<To>, decltype(kWide)> both;
    for (; i + 2 * kLanes<float> <= count; i += 2 * kLanes<float>)
      hn::StoreU(hn::OrderedDemote2To(both, hn::LoadU(kWide, from + i),
                                      hn::LoadU(kWide, from + i + kLanes<float>)),
                 both, reinterpret_cast<Lane16<To>*>(to + i));
  }
  if constexpr (kHasVector16<To> && std::same_as<From, float>) {
    const hn::Rebind<Lane16<To>, decltype(kWide)> narrow;
    for (; i + kLanes<float> <= count; i += kLanes<float>)
      hn::StoreU(hn::DemoteTo(narrow, hn::LoadU(kWide, from + i)), narrow,
                 reinterpret_cast<Lane16<To>*>(to + i));
  } else if constexpr (std::same_as<To, float> && kHasVector16<From>) {
    const hn::Rebind<Lane16<From>, decltype(kWide)> narrow;
    for (; i + kLanes<float> <= count; i += kLanes<float>)
      hn::StoreU(
          hn::PromoteTo(kWide, hn::LoadU(narrow, reinterpret_cast<const Lane16<From>*>(from + i))),
          kWide, to + i);
  }
  return i;
}

// Up to this row length, auto-vectorized loops spend most of their time in the epilogue.
constexpr Index kShortRow = 64;

// Copies with the widest vectors that fit in a row. The last vector overlaps the previous one,
// since masked stores are slow on some CPUs.
template <class T, Index Lanes = kLanes<T>>
HWY_INLINE void copy_short_rows(Matrix<T> to, Matrix<const T> from, Index rows, Index cols) {
  if constexpr (Lanes > 1) {
    if (cols < Lanes) return copy_short_rows<T, Lanes / 2>(to, from, rows, cols);
  }
  constexpr hn::CappedTag<T, Lanes> kTag;
  for (; rows > 0; --rows, to.data += to.row_stride, from.data += from.row_stride) {
    const auto copy_at = [&, broadcast = hn::Set(kTag, *from.data)](Index i) ROTE_INLINE_LAMBDA {
      hn::StoreU(from.col_stride == 0 ? broadcast : hn::LoadU(kTag, from.data + i), kTag,
                 to.data + i);
    };
    for (Index i = 0; i < cols - Lanes; i += Lanes) copy_at(i);
    copy_at(cols - Lanes);
  }
}

template <class To, class From>
void convert(const Tile& to_tile, const Tile& from_tile, Index rows, Index cols) {
  Matrix<To> to = to_tile.as<To>();
  Matrix<const From> from = from_tile.as<const From>();
  if (to.col_stride != 1 && to.row_stride == 1 && rows > 1) {
    to = to.transposed();
    from = from.transposed();
    std::swap(rows, cols);
  }
  if constexpr (std::same_as<To, From> && sizeof(To) >= 4) {
    if (to.col_stride == 1 && from.row_stride == 1 && from.col_stride > 1) {
      transpose(to, from, rows, cols);
      return;
    }
    if (to.col_stride == 1 && (from.col_stride == 0 || from.col_stride == 1) && cols > 0 &&
        cols <= kShortRow) {
      copy_short_rows(to, from, rows, cols);
      return;
    }
  }
  for (Index row = 0; row < rows; ++row) {
    To* target = &to(row, 0);
    const From* source = &from(row, 0);
    if (to.col_stride == 1 && from.col_stride == 1) {
      for (Index i = convert_full_packs(target, source, cols); i < cols; ++i)
        target[i] = cast<To>(source[i]);
    } else if (std::same_as<To, From> && to.col_stride == 1 && from.col_stride == -1) {
      for (Index i = 0; i < cols; ++i) target[i] = cast<To>(source[-i]);
    } else if (to.col_stride == 1 && from.col_stride == 0) {
      const To value = cast<To>(*source);
      for (Index i = 0; i < cols; ++i) target[i] = value;
    } else {
      for (Index i = 0; i < cols; ++i)
        target[i * to.col_stride] = cast<To>(source[i * from.col_stride]);
    }
  }
}

Convert find_converter(Dtype to, Dtype from) {
  return visit_dtype(to, [&]<class To>(To) {
    // Compilers vectorise the conversion of a byte, but not of a bool.
    return visit_dtype(from == kBool && to != kBool ? kUInt8 : from,
                       []<class From>(From) -> Convert { return convert<To, From>; });
  });
}

}  // namespace
}  // namespace rote::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rote::cpu {

Convert get_converter(Dtype to, Dtype from) { return ROTE_BEST_TARGET(find_converter)(to, from); }

}  // namespace rote::cpu
#endif
