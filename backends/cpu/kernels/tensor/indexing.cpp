// Gather and scatter kernels along one axis.
#include <algorithm>
#include <numeric>

#include "backends/common/loop_nest.h"
#include "backends/cpu/runtime/kernels.h"
#include "base/fail.h"
#include "base/pool.h"
#include "ops/tensor/indexing_attrs.h"

namespace rote::cpu {
namespace {

enum class IndexMode : std::uint8_t { Slices, Elements };

// A tensor viewed as [outer, size, inner], and `count` indices along the middle axis.
struct IndexLayout : AroundAxis {
  IndexLayout(KernelSetup& setup, IndexAttrs attrs, const TensorSpec& indexed,
              const TensorSpec& gathered)
      : AroundAxis(indexed, attrs.dim),
        count(gathered.size(attrs.dim)),
        lowest(attrs.from_end ? -size : 0) {
    setup.read_as(1, contiguous_as(setup.input(1), kInt64));
  }
  IndexLayout(KernelSetup& setup, const TensorSpec& gathered)
      : IndexLayout(setup, setup.attrs<IndexAttrs>(), setup.input(0), gathered) {}

  bool is_in_range(Index index) const {
    return static_cast<std::uint64_t>(index) - lowest < static_cast<std::uint64_t>(size - lowest);
  }
  Index operator()(Index index) const { return index < 0 ? index + size : index; }

  void check_index(const Index* indices, Index position) const {
    if (!is_in_range(indices[position])) [[unlikely]]
      fail<IndexError>("index {} at position {} is out of range for a size of {}",
                       indices[position], position, size);
  }
  /// Checks all indices up front, so that an invalid index leaves the target unmodified.
  const Index* check_indices(const KernelArgs& args) const {
    static constinit Cost cost("index check", kInt64);
    const auto* indices = args.in<Index>(1);
    const Index index_count = args.input(1).numel();
    std::atomic<bool> has_invalid_index = false;
    parallel_for(cost, index_count, 1, [&, low = lowest, high = size - 1](Index begin, Index end) {
      std::uint64_t signs = 0;
      for (Index i = begin; i < end; ++i)
        signs |= (static_cast<std::uint64_t>(indices[i]) - low) |
                 (high - static_cast<std::uint64_t>(indices[i]));
      if (signs >> 63 != 0) has_invalid_index = true;
    });
    for (Index i = 0; has_invalid_index && i < index_count; ++i) check_index(indices, i);
    return indices;
  }

  Index count;
  Index lowest;
};

template <class T>
Launch prepare_select(KernelSetup& setup, IndexAttrs attrs) {
  static constinit Cost cost("index_select", dtype_of<T>());
  return [layout =
              IndexLayout(setup, attrs, setup.input(0), setup.output())](const KernelArgs& args) {
    const Index* indices = layout.check_indices(args);
    parallel_for(cost, layout.outer * layout.count, layout.inner + 4, [&](Index begin, Index end) {
      const IndexLayout p = layout;
      while (begin < end) {
        const Index first = begin % p.count;
        const Index last = std::min(p.count, first + end - begin);
        const T* from = args.in<T>(0) + begin / p.count * p.size * p.inner;
        T* to = args.out<T>() + (begin - first) * p.inner;
        for (Index i = first; p.inner == 1 && i < last; ++i) to[i] = from[p(indices[i])];
        for (Index i = first; p.inner > 1 && i < last; ++i)
          std::copy_n(from + p(indices[i]) * p.inner, p.inner, to + i * p.inner);
        begin += last - first;
      }
    });
  };
}

template <class T>
Launch prepare_gather(KernelSetup& setup) {
  static constinit Cost cost("gather", dtype_of<T>());
  return [layout = IndexLayout(setup, setup.output())](const KernelArgs& args) {
    parallel_for(cost, args.output().numel(), 4, [&](Index begin, Index end) {
      const IndexLayout p = layout;
      const auto* indices = args.in<Index>(1);
      T* to = args.out<T>();
      const Index plane = p.count * p.inner;
      while (begin < end) {
        const T* from = args.in<T>(0) + begin / plane * p.size * p.inner;
        const Index last = std::min(end, (begin / plane + 1) * plane);
        for (; p.inner == 1 && begin < last &&
               static_cast<std::uint64_t>(indices[begin]) < static_cast<std::uint64_t>(p.size);
             ++begin)
          to[begin] = from[indices[begin]];
        for (Index column = begin % p.inner; begin < last; ++begin) {
          p.check_index(indices, begin);
          to[begin] = from[p(indices[begin]) * p.inner + column];
          if (++column == p.inner) column = 0;
        }
      }
    });
  };
}

// Gathers directly from a strided tensor, if making it contiguous would dominate the cost.
template <class T>
Launch prepare_strided(KernelSetup& setup, IndexMode mode, IndexAttrs attrs) {
  static constinit Cost cost("strided picking", dtype_of<T>());
  const TensorSpec& input = setup.input(0);
  if (input.is_contiguous() || setup.output().numel() > input.numel() / 4) return {};
  setup.read_as(0, input);
  const TensorSpec output = contiguous_as(setup.output(), input.dtype());
  const Index indexed_axis = wrap_axis(attrs.dim, input.rank());
  LoopNest<3> nest;
  for (Index axis = input.rank() - 1; axis >= 0; --axis) {
    const Index index_stride =
        mode == IndexMode::Elements ? output.stride(axis) : axis == indexed_axis;
    nest.add({output.size(axis),
              {output.stride(axis), axis == indexed_axis ? 0 : input.stride(axis), index_stride}});
  }
  const auto row = nest.take();
  const IndexLayout p(setup, attrs, input, output);
  return [p, row, nest, step = input.stride(indexed_axis)](const KernelArgs& args) {
    const Index* indices = p.check_indices(args);
    const T* source = args.in<T>(0);
    parallel_for(cost, nest.steps(), row.size, [&](Index begin, Index end) {
      for (Index line = begin; line < end; ++line) {
        auto [to, from, index] = nest.offsets_at(line);
        for (Index i = 0; i < row.size; ++i, from += row.strides[1], index += row.strides[2])
          args.out<T>()[to + i] = source[from + p(indices[index]) * step];
      }
    });
  };
}

void attach_strided(const char* op, IndexMode mode) {
  const auto prepare = [=](KernelSetup& setup) {
    return visit_width(setup.input(0).dtype(), [&]<class T>(T) {
      return prepare_strided<T>(setup, mode, get_index_attrs(op, setup));
    });
  };
  attach(
      op,
      {.name = "strided", .dtypes = kAllDtypes, .prepare = prepare, .priority = kSpecialPriority});
}

template <class T, bool Adds>
inline void write(T& target, T value) {
  if constexpr (Adds && std::is_integral_v<T>)
    target = static_cast<T>(static_cast<std::uint64_t>(target) + static_cast<std::uint64_t>(value));
  else if constexpr (Adds) target += value;
  else target = value;
}

// Scatters one [count, inner] plane into one [size, inner] plane. Writes only the target slices in
// `[first, last)`, or those columns for IndexMode::Elements.
template <class T, IndexMode Mode, bool Adds>
void scatter_range(const IndexLayout p, T* __restrict to, const T* __restrict from,
                   const Index* __restrict indices, Index first, Index last) {
  if (p.inner == 1) {
    for (Index i = 0; i < p.count; ++i) write<T, Adds>(to[p(indices[i])], from[i]);
    return;
  }
  for (Index i = 0; i < p.count; ++i, from += p.inner) {
    if constexpr (Mode == IndexMode::Elements) {
      for (Index c = first; c < last; ++c)
        write<T, Adds>(to[p(indices[i * p.inner + c]) * p.inner + c], from[c]);
    } else if (const Index slice = p(indices[i]); first <= slice && slice < last) {
      for (Index c = 0; c < p.inner; ++c) write<T, Adds>(to[slice * p.inner + c], from[c]);
    }
  }
}

// Calls `write_range(plane, first, last)` for ranges of the slices, or of the columns, of each
// plane. Threads partition the target, not the indices, so duplicate indices are written in order.
template <IndexMode Mode, class WriteRange>
void partition_target(Cost& cost, const IndexLayout& p, const WriteRange& write_range) {
  const Index extent = Mode == IndexMode::Slices ? p.size : p.inner;
  // For slices, every thread scans all indices, which pays off only if the slices are long.
  const Index blocks = Mode == IndexMode::Elements ? ceil_div(p.inner, 256)
                       : p.inner >= 32             ? std::min<Index>(p.size, 64)
                                                   : 1;
  if (blocks == 0) return;
  parallel_for(cost, p.outer * blocks, ceil_div(p.count * p.inner, blocks),
               [&](Index begin, Index end) {
                 for (Index plane = begin / blocks; plane * blocks < end; ++plane) {
                   const auto boundary = [&](Index block) {
                     return std::clamp<Index>(block - plane * blocks, 0, blocks) * extent / blocks;
                   };
                   write_range(plane, boundary(begin), boundary(end));
                 }
               });
}

template <class T, IndexMode Mode, bool Adds>
Launch prepare_write(KernelSetup& setup, std::string_view op) {
  static Cost cost(op, dtype_of<T>());
  static constinit Cost copy_cost("copy before writing", dtype_of<T>());
  return [p = IndexLayout(setup, setup.input(2))](const KernelArgs& args) {
    const Index* indices = p.check_indices(args);
    parallel_for(copy_cost, args.request() == WriteRequest::InPlace ? 0 : args.output().numel(), 1,
                 [&](Index begin, Index end) {
                   std::copy(args.in<T>(0) + begin, args.in<T>(0) + end, args.out<T>() + begin);
                 });
    partition_target<Mode>(cost, p, [&](Index plane, Index first, Index last) {
      const Index start = plane * p.count * p.inner;
      scatter_range<T, Mode, Adds>(
          p, args.out<T>() + plane * p.size * p.inner, args.in<T>(2) + start,
          indices + (Mode == IndexMode::Elements ? start : 0), first, last);
    });
  };
}

// Like scatter_range, but skips `padding_idx`, and divides each slice by its count if `counts` is
// not null.
template <class T>
void add_weighted_slices(const IndexLayout p, T* __restrict to, const T* __restrict from,
                         const Index* indices, Index first, Index last, Index padding_idx,
                         const Index* counts) {
  for (Index i = 0; i < p.count; ++i, from += p.inner) {
    const Index slice = p(indices[i]);
    if (slice < first || slice >= last || slice == padding_idx) continue;
    T* target = to + slice * p.inner;
    if (counts == nullptr) {
      for (Index c = 0; c < p.inner; ++c) write<T, true>(target[c], from[c]);
    } else if constexpr (std::is_floating_point_v<T>) {
      const auto divisor = static_cast<T>(counts[slice]);
      for (Index c = 0; c < p.inner; ++c) target[c] += from[c] / divisor;
    }
  }
}

template <class T>
Launch prepare_select_backward(KernelSetup& setup) {
  static constinit Cost cost("index_select_backward", dtype_of<T>());
  static constinit Cost fill_cost("zero before adding", dtype_of<T>());
  const auto& attrs = setup.attrs<IndexSelectBackwardAttrs>();
  if (attrs.scale_grad_by_freq) setup.reserve_workspace(attrs.size * sizeof(Index));
  return [attrs, p = IndexLayout(setup, {attrs.dim, attrs.from_end}, setup.output(),
                                 setup.input(0))](const KernelArgs& args) {
    const Index* indices = p.check_indices(args);
    Index* counts = attrs.scale_grad_by_freq ? args.workspace<Index>() : nullptr;
    for (Index i = 0; counts != nullptr && i < p.count; ++i) counts[p(indices[i])] = 0;
    for (Index i = 0; counts != nullptr && i < p.count; ++i) ++counts[p(indices[i])];
    parallel_for(
        fill_cost, args.adds() ? 0 : args.output().numel(), 1,
        [&](Index begin, Index end) { std::fill_n(args.out<T>() + begin, end - begin, T()); });
    partition_target<IndexMode::Slices>(cost, p, [&](Index plane, Index first, Index last) {
      T* to = args.out<T>() + plane * p.size * p.inner;
      const T* from = args.in<T>(0) + plane * p.count * p.inner;
      if (attrs.padding_idx < 0 && counts == nullptr)
        scatter_range<T, IndexMode::Slices, true>(p, to, from, indices, first, last);
      else add_weighted_slices(p, to, from, indices, first, last, attrs.padding_idx, counts);
    });
  };
}

void attach_select_backward() {
  const auto prepare = [](KernelSetup& setup) {
    request_opmath_operands(setup);
    return visit_dtype(setup.input(0).dtype(), [&]<class T>(T) {
      return prepare_select_backward<std::conditional_t<std::is_class_v<T>, float, T>>(setup);
    });
  };
  attach("index_select_backward", {.name = "by index",
                                   .dtypes = kAllDtypes,
                                   .prepare = prepare,
                                   .handles_add = true,
                                   .priority = kGeneralPriority});
}

// Writes directly to a strided or 16-bit tensor of T. The source is contiguous, and of type S.
template <class T, class S, bool Adds>
class DirectWrite {
 public:
  DirectWrite(KernelSetup& setup, IndexMode mode) : layout_(setup, setup.input(2)) {
    const TensorSpec& target = setup.output();
    const TensorSpec source = contiguous_as(setup.input(2), setup.input(2).dtype());
    const Index indexed_axis = wrap_axis(setup.attrs<IndexAttrs>().dim, target.rank());
    const auto get_strides = [&](Index axis) -> Nest::Offsets {
      return {target.stride(axis), source.stride(axis),
              mode == IndexMode::Elements ? source.stride(axis) : axis == indexed_axis};
    };
    for (Index axis = target.rank() - 1; axis >= 0; --axis) {
      if (axis != indexed_axis) lines_.add({source.size(axis), get_strides(axis)});
    }
    steps_ = get_strides(indexed_axis);
    target_lines_ = make_loop_nest<1>(target.sizes(), &target);
    target_row_ = target_lines_.take();
    if (mode == IndexMode::Slices) row_ = lines_.take();
  }

  void operator()(const KernelArgs& args) const {
    static constinit Cost cost("direct write", dtype_of<T>());
    const Index* all_indices = layout_.check_indices(args);
    if (args.request() != WriteRequest::InPlace) copy_target(args.out<T>(), args.in<T>(0));
    parallel_for(cost, lines_.steps(), layout_.count * row_.size, [&](Index begin, Index end) {
      for (Index line = begin; line < end; ++line) {
        const auto [to, from, index] = lines_.offsets_at(line);
        write_line(args.out<T>() + to, args.in<S>(2) + from, all_indices + index);
      }
    });
  }

 private:
  using Nest = LoopNest<3>;  // Strides of the target, the source and the indices.

  void copy_target(T* to, const T* from) const {
    for (Index line = 0; line < target_lines_.steps(); ++line) {
      Index offset = target_lines_.offsets_at(line)[0];
      for (Index i = 0; i < target_row_.size; ++i, offset += target_row_.strides[0])
        to[offset] = from[offset];
    }
  }

  void write_line(T* target, const S* source, const Index* indices) const {
    const Index count = layout_.count;
    const Nest::Loop row = row_;
    const auto get_index = [&](Index i) { return layout_(indices[i * steps_[2]]); };
    if constexpr (std::same_as<T, S>) {
      for (Index i = 0; i < count; ++i) {
        T* to = target + get_index(i) * steps_[0];
        const S* from = source + i * steps_[1];
        for (Index c = 0; c < row.size; ++c)
          write<T, Adds>(to[c * row.strides[0]], from[c * row.strides[1]]);
      }
    } else {
      // Sorting groups the addends of each element, so that their sum is rounded once.
      const detail::Scratch<Index> order(count);
      std::iota(order.data(), order.data() + count, 0);
      std::ranges::sort(order.data(), order.data() + count, {},
                        [&](Index i) { return std::pair(get_index(i), i); });
      for (Index first = 0, last = 0; first < count; first = last) {
        const Index index = get_index(order[first]);
        while (last < count && get_index(order[last]) == index) ++last;
        for (Index c = 0; c < row.size; ++c) {
          T& element = target[index * steps_[0] + c * row.strides[0]];
          auto sum = static_cast<S>(element);
          for (Index i = first; i < last; ++i)
            sum += source[order[i] * steps_[1] + c * row.strides[1]];
          element = static_cast<T>(sum);
        }
      }
    }
  }

  IndexLayout layout_;
  Nest lines_;
  Nest::Loop row_;
  Nest::Offsets steps_;  // Along the indexed axis.
  LoopNest<1> target_lines_;
  LoopNest<1>::Loop target_row_;
};

// Declines unless copying or converting the target would dominate an in-place update.
Launch prepare_direct_write(KernelSetup& setup, IndexMode mode, bool adds) {
  const TensorSpec& target = setup.output();
  const TensorSpec& source = setup.input(2);
  const bool converts = adds && target.dtype() != get_opmath_dtype(target.dtype());
  // In units of one copied element. Sorting costs about as much as converting 16 elements.
  const Index cost =
      converts ? 8 * (source.numel() + 16 * setup.input(1).numel()) : 4 * source.numel();
  if ((target.is_contiguous() && !converts) || cost > target.numel() ||
      !setup.input(0).same_layout(target))
    return {};
  setup.read_as(0, setup.input(0));
  setup.write_as(0, target);
  if (!adds)
    return visit_width(target.dtype(),
                       [&]<class T>(T) -> Launch { return DirectWrite<T, T, false>(setup, mode); });
  setup.read_as(2, make_opmath_contiguous(source));
  return visit_dtype(target.dtype(), [&]<class T>(T) -> Launch {
    return DirectWrite<T, std::conditional_t<std::is_class_v<T>, float, T>, true>(setup, mode);
  });
}

template <IndexMode Mode>
void attach_writes(const char* copy_op, const char* add_op) {
  for (const bool adds : {false, true}) {
    attach(adds ? add_op : copy_op,
           {.name = "direct",
            .dtypes = kAllDtypes,
            .prepare = [=](KernelSetup& setup) { return prepare_direct_write(setup, Mode, adds); },
            .priority = kSpecialPriority});
  }
  attach_general(copy_op, "by index", [=](KernelSetup& setup) {
    return visit_width(setup.input(0).dtype(),
                       [&]<class T>(T) { return prepare_write<T, Mode, false>(setup, copy_op); });
  });
  attach_general(add_op, "by index", [=](KernelSetup& setup) {
    request_opmath_operands(setup);
    return visit_dtype(setup.input(0).dtype(), [&]<class T>(T) {
      return prepare_write<std::conditional_t<std::is_class_v<T>, float, T>, Mode, true>(setup,
                                                                                         add_op);
    });
  });
}

[[maybe_unused]] const bool kAttached = [] {
  for (const char* op : {"index_select", "embedding"}) {
    attach_general(op, "by index", [=](KernelSetup& setup) {
      return visit_width(setup.input(0).dtype(), [&]<class T>(T) {
        return prepare_select<T>(setup, get_index_attrs(op, setup));
      });
    });
    attach_strided(op, IndexMode::Slices);
  }
  attach_select_backward();
  attach_general("gather", "by index", [](KernelSetup& setup) {
    return visit_width(setup.input(0).dtype(),
                       [&]<class T>(T) { return prepare_gather<T>(setup); });
  });
  attach_strided("gather", IndexMode::Elements);
  attach_writes<IndexMode::Slices>("index_copy", "index_add");
  attach_writes<IndexMode::Elements>("scatter", "scatter_add");
  return true;
}();

}  // namespace
}  // namespace rote::cpu
