// One vector loop for each formula and compute type. Each family of formulas has a file that
// includes this.
#if defined(ROTE_CPU_FORMULA_LOOPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROTE_CPU_FORMULA_LOOPS_INL_H
#undef ROTE_CPU_FORMULA_LOOPS_INL_H
#else
#define ROTE_CPU_FORMULA_LOOPS_INL_H
#endif

#include "backends/cpu/loops/map.h"
#include "backends/cpu/simd/maths-inl.h"
#include "runtime/registry/registry.h"

HWY_BEFORE_NAMESPACE();
namespace rote::cpu::HWY_NAMESPACE {

#include "ops/elementwise/formulas.h"

// Reads one row of an input. A broadcast element is expanded to a pack that every offset reads.
template <class T>
class RowReader {
 public:
  HWY_INLINE RowReader(const Tile& tile, Index row, T* broadcast)
      : row_(static_cast<const T*>(tile.data) + row * tile.row_stride),
        offset_mask_(-tile.col_stride) {
    if (tile.col_stride != 0) return;
    Pack<T>(*row_).store(broadcast);
    row_ = broadcast;
  }

  template <class Offset>
  HWY_INLINE Pack<T> operator()(Offset at) const {
    at.offset &= offset_mask_;
    return at.load(row_);
  }

 private:
  const T* row_;
  Index offset_mask_;
};

template <class F, class T>
HWY_FLATTEN void map_loop(const Tile* operands, Index rows, Index cols) {
  HWY_ALIGN T broadcast[F::kArity][kLanes<T>];
  for (Index row = 0; row < rows; ++row) {
    T* out = &operands[0].as<T>()(row, 0);
    const auto reader = [&](int k) ROTE_INLINE_LAMBDA {
      return RowReader<T>(operands[k], row, broadcast[k - 1]);
    };
    const auto map = [&](auto... input) ROTE_INLINE_LAMBDA {
      for_each_pack<T>(cols,
                       [=](auto at) ROTE_INLINE_LAMBDA { at.store(out, F::value(input(at)...)); });
    };
    if constexpr (F::kArity == 1) map(reader(1));
    else if constexpr (F::kArity == 2) map(reader(1), reader(2));
    else if constexpr (F::kArity == 3) map(reader(1), reader(2), reader(3));
    else if constexpr (F::kArity == 4) map(reader(1), reader(2), reader(3), reader(4));
    else map(reader(1), reader(2), reader(3), reader(4), reader(5));
  }
}

template <class F, class T>
void add_loop(LoopsByDtype& loops, const std::string& op, Dtype dtype = dtype_of<T>()) {
  static Cost cost(detail::get_or_declare_op(op).name(), dtype);
  loops[static_cast<std::size_t>(dtype)] = {map_loop<F, T>, &cost};
}

template <class F>
void attach_formula(const std::string& op) {
  LoopsByDtype loops;
  if constexpr (F::kDomain != Domain::Integral) {
    add_loop<F, float>(loops, op);
    add_loop<F, double>(loops, op);
  }
  if constexpr (F::kDomain != Domain::Floating) {
    add_loop<F, std::int32_t>(loops, op);
    add_loop<F, std::int64_t>(loops, op);
  }
  if constexpr (requires { F::kKeepsBool; }) add_loop<F, std::uint8_t>(loops, op, kBool);
  attach_map(op, F::kDomain == Domain::Comparison, loops);
  if constexpr (HasDerivative<F>) attach_formula<Derivative<F>>(op + "_backward");
  if constexpr (HasPartials<F>) {
    [&]<int... I>(std::integer_sequence<int, I...>) {
      (attach_formula<Partial<F, I>>(op + "_backward_" + std::to_string(I)), ...);
    }(std::make_integer_sequence<int, F::kArity>());
  }
}

#define ROTE_ATTACH_FORMULA(name) attach_formula<name##_formula>(#name);

}  // namespace rote::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
