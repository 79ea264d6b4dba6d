// Autograd nodes for views and for in-place writes through views.
#include <algorithm>
#include <mutex>

#include "base/fail.h"
#include "rote/creation.h"
#include "runtime/autograd/engine.h"
#include "runtime/dispatch/modes.h"
#include "runtime/tensor/storage.h"

namespace rote::detail {
namespace {

// Note [View autograd]
// ~~~~~~~~~~~~~~~~~~~~
// View ops have no gradient rules. A view is a geometry (sizes, strides, offset) on its base, the
// root of its view chain, so two node types differentiate all of them: ViewNode and ViewWriteNode.
//
// Reads. get_view_gradient_edge creates a view's ViewNode lazily and caches it in `view.node`.
// If the base's grad_fn has changed since, it creates a new one. In backward, the node scatters the
// gradient into the base's shape. A view of a view gets its node eagerly, with a second edge to the
// parent view's node. Its gradient goes directly to the base, unless an ancestor view has a hook or
// retain_grad, or is an input of autograd::grad; then it goes to the nearest such ancestor.
//
// Writes. A recorded in-place write to a view sets the grad_fn of the *base* to a ViewWriteNode
// (PyTorch's CopySlices). That makes the cached node of every view of the base stale, so the base
// needs no list of its views.
//
// Invariants:
// - If `view.base` is set, `view.node` is null or a ViewNode; requires_grad is read from the base.
// - The view shares its base's storage, and the base has no internal overlap, so an address
//   identifies one base element. get_view_geometry throws otherwise.
// - A view of a base that requires a gradient has no `base` and is marked `untracked_view` if grad
//   mode is off or the base overlaps itself. In the second case record_view gives it a ViewNode
//   whose geometry refers to a contiguous copy of its source. With grad mode off, the views that
//   gradient rules and kernels make are untracked too, so that they can donate their buffers.
// - A recorded write throws if the view is untracked, extends outside its base, or has as its base
//   a leaf that requires a gradient. Recorder checks this before the kernel runs.

struct ViewGeometry {
  TensorSpec base;  // No two of its elements share an address.
  TensorSpec view;
  std::int64_t offset;

  // Only `as_strided` can create a view that extends outside its base.
  bool is_within_base() const {
    return view.numel() == 0 || (offset >= 0 && offset + view.span() <= base.span());
  }
};

ViewGeometry get_view_geometry(const TensorImpl& view) {
  const TensorImpl& base = *view.base;
  if (view.storage != base.storage) fail("set_data replaced the storage of this view's base");
  if (base.spec.may_overlap_itself())
    fail("cannot differentiate a view of a base with internal overlap; clone the base first");
  return {
      base.spec, view.spec,
      (view.address - base.address) / static_cast<std::int64_t>(element_size(view.spec.dtype()))};
}

// Returns a view at `offset` elements from the start of `memory`. Recorded under `create_graph`.
Tensor make_strided_view(const Tensor& memory, const TensorSpec& layout, std::int64_t offset) {
  if (!grad_enabled) return alias(memory.get(), layout, offset);
  return memory.as_strided(layout.sizes(), layout.strides(), memory.storage_offset() + offset);
}

// The grad_fn of a view. Edge 0 leads to the base; for a view of a view, edge 1 leads to the node
// of the parent view. See Note [View autograd].
class ViewNode final : public Node {
 public:
  ViewNode(Edge base, ViewGeometry geometry, Edge parent = {}) : geometry_(std::move(geometry)) {
    add_edge(std::move(base));
    add_edge(std::move(parent));
    assign_sequence_number(geometry_.base.device());
  }

  bool is_current_for(const TensorImpl& base) const {
    return edge(0).node() == base.node && edge(0).output() == base.output_index;
  }

  void backward(Tensor* grads, GraphTask& graph_task) override {
    for (const ViewNode* ancestor = parent(); ancestor != nullptr; ancestor = ancestor->parent()) {
      if (!ancestor->observers && !graph_task.is_target(ancestor)) continue;
      if (ancestor->geometry_.view.may_overlap_itself())
        fail(
            "cannot compute the gradient of a view with internal overlap through views of that "
            "view; clone it first");
      const Edge ancestor_edge = Edge::share(const_cast<ViewNode*>(ancestor), 0);
      propagate_gradient(
          std::move(grads[0]),
          {ancestor->geometry_.view, geometry_.view, geometry_.offset - ancestor->geometry_.offset},
          ancestor_edge, graph_task);
      return;
    }
    propagate_gradient(std::move(grads[0]), geometry_, edge(0), graph_task);
  }

 private:
  const ViewNode* parent() const { return static_cast<const ViewNode*>(edge(1).node()); }

  static void propagate_gradient(Tensor grad, const ViewGeometry& geometry, const Edge& to,
                                 GraphTask& graph_task) {
    const auto& [base, view, offset] = geometry;
    if (!grad_enabled && offset == 0 && !base.is_dense()) {
      if (const std::optional<Dims> strides = permute_strides_to_base(grad.spec(), geometry))
        return graph_task.add(to,
                              alias(grad.get(), grad.spec().with_layout(base.sizes(), *strides)));
    }
    if (!grad_enabled && offset == 0 && view.numel() == base.numel() && base.is_dense() &&
        view.is_dense()) {
      if (!grad.spec().same_layout(view)) grad = empty(view).copy_(grad);
      grad = alias(grad.get(), base);
      graph_task.add(to, std::move(grad));
      return;
    }
    const TensorSpec region = collapse_broadcast_axes(view);
    grad = grad.sum_to_size(region.sizes());
    Tensor* accumulated = graph_task.find_writable(to);
    if (accumulated != nullptr && accumulated->spec().same_layout(base) &&
        geometry.is_within_base() && !region.may_overlap_itself()) {
      alias(accumulated->get(), region, offset).add_(grad);
    } else {
      graph_task.add(to, scatter_to_base(grad, region, geometry));
    }
  }

  // If the view only permutes the base's axes, returns the strides of `grad` in the base's order.
  static std::optional<Dims> permute_strides_to_base(const TensorSpec& grad,
                                                     const ViewGeometry& geometry) {
    const auto& [base, view, offset] = geometry;
    if (view.numel() != base.numel() || grad.is_sparse()) return std::nullopt;
    Dims strides(base.rank(), 1);
    for (std::int64_t axis = 0; axis < base.rank(); ++axis) {
      if (base.size(axis) == 1) continue;
      std::int64_t view_axis = 0;
      while (view_axis < view.rank() && (view.size(view_axis) != base.size(axis) ||
                                         view.stride(view_axis) != base.stride(axis)))
        ++view_axis;
      if (view_axis == view.rank()) return std::nullopt;
      strides[axis] = grad.stride(view_axis);
    }
    return strides;
  }

  static TensorSpec collapse_broadcast_axes(const TensorSpec& view) {
    Dims sizes(view.sizes());
    for (std::int64_t axis = 0; axis < view.rank(); ++axis) {
      if (view.stride(axis) == 0) sizes[axis] = 1;
    }
    return view.with_layout(sizes, view.strides());
  }

  // Returns zeros in the base's shape, with `grad` accumulated into the region `region`.
  static Tensor scatter_to_base(const Tensor& grad, const TensorSpec& region,
                                const ViewGeometry& geometry) {
    const std::int64_t first = std::min<std::int64_t>(0, geometry.offset);
    const std::int64_t length =
        std::max(geometry.base.span(), geometry.offset + region.span()) - first;
    const std::int64_t start = geometry.offset - first;
    const Tensor memory = zeros(length, grad.options());
    if (!region.may_overlap_itself()) {
      make_strided_view(memory, region, start).copy_(grad);
    } else if (const std::optional<std::int64_t> axis = find_slicing_axis(region);
               axis && !grad_enabled) {
      for (std::int64_t i = 0; i < region.size(*axis); ++i)
        make_strided_view(memory, first_slice(region, *axis), start + i * region.stride(*axis))
            .add_(grad.narrow(*axis, i, 1));
    } else {
      const Tensor positions =
          arange(length, device(grad.device())).as_strided(region.sizes(), region.strides(), start);
      memory.index_add_(0, positions.reshape(-1), grad.reshape(-1));
    }
    return make_strided_view(memory, geometry.base, -first);
  }

  static TensorSpec first_slice(const TensorSpec& view, std::int64_t axis) {
    Dims sizes(view.sizes());
    sizes[axis] = 1;
    return view.with_layout(sizes, view.strides());
  }

  // Returns the shortest axis whose slices have no internal overlap, as with `unfold`, and are
  // large enough to amortize one op call each.
  static std::optional<std::int64_t> find_slicing_axis(const TensorSpec& view) {
    constexpr std::int64_t kMinSlice = 64;
    std::optional<std::int64_t> shortest;
    for (std::int64_t axis = 0; axis < view.rank(); ++axis) {
      const TensorSpec slice = first_slice(view, axis);
      if (slice.numel() >= kMinSlice && !slice.may_overlap_itself() &&
          (!shortest || view.size(axis) < view.size(*shortest)))
        shortest = axis;
    }
    return shortest;
  }

  ViewGeometry geometry_;
};

// The grad_fn of a base after an in-place write to one of its views. The gradient of the viewed
// region flows to the written value (edge 1), and the rest to the base's previous grad_fn (edge 0).
class ViewWriteNode final : public Node {
 public:
  ViewWriteNode(Edge before, Edge written, ViewGeometry geometry) : geometry_(std::move(geometry)) {
    add_edge(std::move(before));
    add_edge(std::move(written));
    assign_sequence_number(geometry_.base.device());
  }

  void backward(Tensor* grads, GraphTask& graph_task) override {
    const auto& [base, view, offset] = geometry_;
    Tensor grad = std::move(grads[0]);
    if (grad_enabled || !is_sole_owner(grad.get()) || !grad.spec().same_layout(base) ||
        !base.is_dense())
      grad = make_strided_view(zeros(base.span(), grad.options()), base, 0).copy_(grad);
    graph_task.add(edge(1), make_strided_view(grad, view, offset).clone());
    make_strided_view(grad, view, offset).zero_();
    graph_task.add(edge(0), std::move(grad));
  }

 private:
  ViewGeometry geometry_;
};

// Striped locks that guard `view.node`, since several threads may use one view concurrently.
SpinLock& get_view_lock(const TensorImpl& view) {
  struct alignas(64) Padded : SpinLock {};
  static constinit Padded locks[61];
  return locks[reinterpret_cast<std::uintptr_t>(&view) / 64 % std::size(locks)];
}

}  // namespace

Edge get_view_gradient_edge(TensorImpl& view) {
  {
    const std::scoped_lock lock(get_view_lock(view));
    if (view.node != nullptr && view.storage == view.base->storage &&
        static_cast<ViewNode*>(view.node)->is_current_for(*view.base))
      return Edge::share(view.node, 0);
  }
  Edge new_edge = Edge::adopt(new ViewNode(get_gradient_edge(*view.base), get_view_geometry(view)));
  new_edge.node()->refs.set(2);
  Node* stale_node = new_edge.node();
  {
    const std::scoped_lock lock(get_view_lock(view));
    std::swap(view.node, stale_node);
  }
  if (stale_node != nullptr) release(stale_node);
  return new_edge;
}

void record_view_of_view(TensorImpl& source, TensorImpl& view) {
  view.node = new ViewNode(get_gradient_edge(*view.base), get_view_geometry(view),
                           get_view_gradient_edge(source));
}

void require_traceable(const TensorImpl& view) {
  if (!get_view_geometry(view).is_within_base())
    fail("cannot record a write to a view that extends outside its base");
}

void record_write_through(const TensorImpl& view, Edge written) {
  Edge::adopt(
      new ViewWriteNode(get_gradient_edge(*view.base), std::move(written), get_view_geometry(view)))
      .attach_to(*view.base);
}

void record_view(TensorImpl& source, const TensorSpec& window, std::int64_t offset,
                 TensorImpl& view) {
  const TensorSpec contiguous(source.spec.dtype(), source.spec.device(), source.spec.sizes());
  Edge::adopt(new ViewNode(get_gradient_edge(source), {contiguous, window, offset}))
      .attach_to(view);
}

}  // namespace rote::detail
