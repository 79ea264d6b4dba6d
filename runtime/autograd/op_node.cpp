// Autograd nodes of op calls, and the Backward context that gradient rules receive.
#include <algorithm>

#include "base/fail.h"
#include "rote/creation.h"
#include "rote/extend/call.h"
#include "rote/grad_mode.h"
#include "runtime/autograd/anomaly.h"
#include "runtime/autograd/engine.h"
#include "runtime/autograd/saved.h"
#include "runtime/dispatch/modes.h"
#include "runtime/dispatch/plan.h"
#include "runtime/registry/registry.h"
#include "runtime/tensor/storage.h"

namespace rote {
namespace detail {

class OpNode final : public Node {
 public:
  OpNode(const std::shared_ptr<const RecordingPlan>& plan, const OpCall& call)
      : plan_(plan), attrs_(call.attrs) {
    for (std::size_t i = 0; i < call.inputs.size(); ++i)
      add_edge(plan->needs[i] ? get_gradient_edge(*call.inputs[i]->impl()) : Edge());
    assign_sequence_number(plan->device);
  }

  const RecordingPlan& plan() const { return *plan_; }
  AttrsRef attrs() const { return attrs_; }
  std::size_t output_count() const override { return plan_->outputs.size(); }

  void save(std::size_t position, const Tensor& tensor) { saved_.save(position, tensor); }
  const Tensor& saved(std::size_t position) { return saved_.get(position, plan_->inputs.size()); }

  void backward(Tensor* grads, GraphTask& graph_task) override {
    if (std::ranges::count(plan_->needs, true) == 0) return;
    with_op_context(plan_->op->name(), [&] {
      if (plan_->gradient.rule == nullptr) fail("has no gradient");
      const AnomalyCheckScope anomaly_scope(grads, output_count());
      plan_->gradient.rule->backward(Backward(*this, grads, graph_task));
    });
  }

  void free_saved() override { saved_.free(); }

 private:
  std::shared_ptr<const RecordingPlan> plan_;
  Attrs attrs_;
  SavedTensors saved_;
};

namespace {

bool overwrites(const Output& output) {
  return output.request != WriteRequest::Skip && output.tensor->defined();
}

void require_overwritable(const TensorImpl& target) {
  const TensorImpl& root = target.root();
  if (root.requires_grad && is_leaf_node(root.node)) {
    fail("cannot write in place to {} that requires a gradient; use NoGradGuard",
         target.base != nullptr ? "a view of a leaf" : "a leaf");
  }
  if (root.untracked_view)
    fail(
        "cannot record a write to a view that was made under NoGradGuard or from overlapping "
        "memory; clone it first");
  if (target.base != nullptr) require_traceable(target);
}

Tensor clone_without_grad(const Tensor& tensor) {
  const NoGradGuard no_grad;
  return tensor.clone();
}

}  // namespace

void copy_grad_fn(TensorImpl& target, const Tensor& source) {
  if (!grad_enabled || (!target.requires_grad && !source.requires_grad())) return;
  require_overwritable(target);
  if (source.requires_grad()) get_gradient_edge(source.get()).attach_to(target);
  else clear_autograd_meta(target);
}

Recorder::Recorder(const std::shared_ptr<const RecordingPlan>& plan, const OpCall& call) {
  for (const Output& output : call.outputs) {
    if (overwrites(output)) require_overwritable(*output.tensor->impl());
  }
  auto node = std::make_unique<OpNode>(plan, call);
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    const Tensor& input = *call.inputs[i];
    if (!plan->gradient.saved.has_input(i) || !input.defined()) continue;
    const bool is_overwritten = std::ranges::any_of(call.outputs, [&](const Output& output) {
      return overwrites(output) &&
             (input.is_alias_of(*output.tensor) || may_overlap(input.get(), output.tensor->get()));
    });
    if (is_overwritten) node->save(i, clone_without_grad(input));
    else node->save(i, input);
  }
  node_ = node.release();
}

Recorder::~Recorder() {
  if (node_ != nullptr) release(node_);
}

void Recorder::finish(ArrayRef<Output> outputs) {
  const RecordingPlan& plan = node_->plan();
  for (std::uint32_t o = 0; o < outputs.size(); ++o) {
    if (plan.gradient.saved.has_output(o)) node_->save(plan.inputs.size() + o, *outputs[o].tensor);
  }
  for (std::uint32_t o = 0; o < outputs.size(); ++o) {
    if (!plan.differentiable[o] || !overwrites(outputs[o])) continue;
    TensorImpl& result = *outputs[o].tensor->impl();
    Edge edge = o + 1 == outputs.size() ? Edge::adopt(std::exchange(node_, nullptr), o)
                                        : Edge::share(node_, o);
    if (result.base != nullptr) record_write_through(result, std::move(edge));
    else std::move(edge).attach_to(result);
  }
}

}  // namespace detail

std::size_t Backward::input_count() const { return node_.plan().inputs.size(); }

std::size_t Backward::output_count() const { return node_.output_count(); }

bool Backward::needs(std::size_t input) const {
  return input < input_count() && graph_task_.needs_gradient(node_.edge(input));
}

const Tensor& Backward::grad(std::size_t output) const {
  if (output >= node_.output_count()) fail<IndexError>("has no output {}", output);
  if (!grads_[output].defined())
    grads_[output] = empty(node_.plan().outputs[output].densified()).zero_();
  return grads_[output];
}

Tensor Backward::take_grad(std::size_t output) const {
  grad(output);
  return std::move(grads_[output]);
}

const Tensor& Backward::input(std::size_t i) const {
  static const Tensor absent;
  return i < input_count() && input_spec(i).defined() ? saved(i) : absent;
}

const Tensor& Backward::output(std::size_t o) const { return saved(input_count() + o); }

bool Backward::is_recorded() { return detail::grad_enabled; }

const Tensor& Backward::saved(std::size_t position) const {
  const Tensor& detached = node_.saved(position);
  if (!is_recorded()) return detached;
  saved_with_grad_fn_.resize(input_count() + node_.output_count());
  const auto output = static_cast<std::uint32_t>(position - input_count());
  const bool is_input = position < input_count();
  if (!is_input && !node_.plan().differentiable[output]) return detached;
  Tensor& attached = saved_with_grad_fn_[position];
  if (!attached.defined())
    attached = detail::alias_with_grad_fn(
        detached, is_input ? node_.edge(position).copy() : detail::Edge::share(&node_, output));
  return attached;
}

const TensorSpec& Backward::input_spec(std::size_t i) const {
  if (i >= input_count()) fail<IndexError>("has no input {}", i);
  return node_.plan().inputs[i];
}

AttrsRef Backward::erased_attrs() const { return node_.attrs(); }

void Backward::set(std::size_t input, Tensor gradient) const {
  if (!needs(input)) return;
  detail::AnomalyCheckScope::check(gradient, input);
  graph_task_.add(node_.edge(input), std::move(gradient), input_spec(input));
}

void Backward::compute(ArrayRef<std::size_t> inputs, const Op& op, ArrayRef<Operand> operands,
                       AttrsRef attrs) const {
  SmallVector<Tensor, 4> new_grads(inputs.size());
  SmallVector<Output, 4> outputs;
  for (std::size_t o = 0; o < inputs.size(); ++o) {
    Tensor* accumulated = needs(inputs[o]) && !detail::AnomalyCheckScope::is_on()
                              ? graph_task_.find_writable(node_.edge(inputs[o]))
                              : nullptr;
    // One tensor may be passed as two inputs, and two outputs must not accumulate into one buffer.
    if (accumulated != nullptr && std::ranges::count(outputs, accumulated, &Output::tensor) == 0)
      outputs.push_back({*accumulated, WriteRequest::Add});
    else
      outputs.push_back(
          {new_grads[o], needs(inputs[o]) ? WriteRequest::Write : WriteRequest::Skip});
  }
  call_into(op, operands, outputs, attrs);
  for (std::size_t o = 0; o < inputs.size(); ++o) {
    if (new_grads[o].defined()) set(inputs[o], std::move(new_grads[o]));
  }
}

}  // namespace rote
