#include "compiler/trace/cuda_graphs.h"

#include <algorithm>

#include "rote/creation.h"
#include "runtime/device/cuda_loader.h"

namespace rote::detail {
namespace {

constexpr std::size_t kMaxSignaturesPerNode = 4;
constexpr std::size_t kMaxSegmentsPerNode = 8;
constexpr std::size_t kMaxExtraBytes = std::size_t{64} << 20;
constexpr std::size_t kMaxSharedArenaBytes = std::size_t{32} << 20;

Tensor allocate_arena(Device device, std::size_t bytes) {
  return empty(TensorSpec(kUInt8, device, static_cast<std::int64_t>(bytes)));
}

// The pool's small blocks move whenever the program keeps a tensor, which would change every
// signature. So a thread's small traces share one arena, which lives as long as any of them.
std::shared_ptr<const Tensor> get_shared_arena(Device device, std::size_t bytes) {
  static thread_local std::weak_ptr<const Tensor> latest;
  std::shared_ptr<const Tensor> arena = latest.lock();
  if (!arena || arena->device() != device || arena->nbytes() < bytes)
    latest = arena = std::make_shared<const Tensor>(allocate_arena(device, std::bit_ceil(bytes)));
  return arena;
}

}  // namespace

// A graph needs all of its memory before it starts, which must not raise the peak by much.
CudaGraphRunner::CudaGraphRunner(const Graph& graph)
    : layout_(plan_arena(graph)),
      histories_(graph.nodes.size()),
      signature_indices_(graph.nodes.size()),
      addresses_(graph.buffers.size()) {
  std::size_t bytes = layout_.workspace_offset;
  for (const Graph::Buffer& buffer : graph.buffers)
    bytes += buffer.is_live && !buffer.is_allocated ? buffer.bytes : 0;
  is_enabled_ = graph.nodes.size() > 1 && bytes <= compute_peak_bytes(graph) + kMaxExtraBytes;
}

bool CudaGraphRunner::try_run(const Graph& graph, const Frame& frame) {
  if (!is_enabled_) return false;
  Tensor arena;
  try {
    const Device device = graph.nodes[0].kernel->plan.device;
    if (!shared_arena_ && layout_.bytes <= kMaxSharedArenaBytes)
      shared_arena_ = get_shared_arena(device, layout_.bytes);
    arena = shared_arena_ ? *shared_arena_ : allocate_arena(device, layout_.bytes);
    for (std::size_t b = 0; b < graph.buffers.size(); ++b) {
      const Binding& binding = frame.bindings[b];
      if (graph.buffers[b].is_live && binding.storage->state.has(StorageState::kUnallocated))
        allocate_payload(this_thread(), *binding.storage);
      addresses_[b] = graph.buffers[b].is_temporary() ? arena.get().get_data() + layout_.offsets[b]
                                                      : binding.get_address();
    }
  } catch (const OutOfMemoryError&) {
    return false;
  }
  workspace_ = arena.get().get_data() + layout_.workspace_offset;
  update_signatures(graph, frame);
  for (std::size_t begin = 0, end = 0; begin < graph.nodes.size(); begin = end) {
    for (end = begin + 1; end < graph.nodes.size(); ++end) {
      if (histories_[begin].is_volatile || histories_[end].is_volatile) break;
    }
    if (end - begin == 1) launch_nodes(graph, frame, begin, end);
    else launch_segment(graph, frame, begin, end);
  }
  return true;
}

void CudaGraphRunner::update_signatures(const Graph& graph, const Frame& frame) {
  for (std::size_t n = 0; n < graph.nodes.size(); ++n) {
    const Graph::Node& node = graph.nodes[n];
    NodeHistory& history = histories_[n];
    if (history.is_volatile) continue;
    Key signature;
    if (node.source != Graph::kNone)
      node.kernel->plan.op->schema().add_to(signature, frame.get_attrs(node), Affects::Values);
    if (node.kernel->plan.workspace_bytes > 0)
      signature.add(std::bit_cast<std::uint64_t>(workspace_));
    const std::span uses = graph.get_uses(node);
    for (std::size_t k = 0; k < uses.size(); ++k) {
      if (uses[k].buffer == Graph::kNone) continue;
      const std::byte* address = addresses_[uses[k].buffer] + uses[k].offset;
      if (graph.buffers[uses[k].buffer].device.is_cpu())
        signature.add(std::string_view(reinterpret_cast<const char*>(address),
                                       node.kernel->get_spec(k).span_bytes()));
      else signature.add(std::bit_cast<std::uint64_t>(address));
    }
    const auto found = std::ranges::find_if(history.signatures, [&](const auto& words) {
      return std::ranges::equal(words, signature.words());
    });
    signature_indices_[n] = static_cast<std::uint32_t>(found - history.signatures.begin());
    if (found != history.signatures.end()) continue;
    if (history.signatures.size() < kMaxSignaturesPerNode) {
      history.signatures.push_back(signature.words().vec());
      continue;
    }
    history = {.signatures = {}, .is_volatile = true};
    // The segments that contain this node cannot occur again.
    std::erase_if(segments_, [&](const auto& entry) {
      return entry.first[0] <= n && n < entry.first[0] + entry.first.size() - 1;
    });
  }
}

void CudaGraphRunner::launch_nodes(const Graph& graph, const Frame& frame, std::size_t begin,
                                   std::size_t end) {
  for (const Graph::Node& node : std::span(graph.nodes).subspan(begin, end - begin)) {
    bind_operands(graph, node, [&](std::uint32_t buffer) { return addresses_[buffer]; });
    node.kernel->launch(frame.get_attrs(node), workspace_);
  }
}

void CudaGraphRunner::launch_segment(const Graph& graph, const Frame& frame, std::size_t begin,
                                     std::size_t end) {
  std::vector<std::uint32_t> key = {static_cast<std::uint32_t>(begin)};
  key.append_range(std::span(signature_indices_).subspan(begin, end - begin));
  const auto found = segments_.find(key);
  if (found == segments_.end()) {
    std::size_t node_count = end - begin;
    for (const auto& [other, segment] : segments_) node_count += other.size() - 1;
    if (node_count <= kMaxSegmentsPerNode * graph.nodes.size())
      segments_.try_emplace(std::move(key));
    return launch_nodes(graph, frame, begin, end);
  }
  Segment& segment = found->second;
  if (!segment.launch && !segment.has_failed) {
    const Device device = graph.nodes[begin].kernel->plan.device;
    std::vector<const void*> accessed;
    for (const Graph::Node& node : std::span(graph.nodes).subspan(begin, end - begin)) {
      if (node.kernel->plan.workspace_bytes > 0) accessed.push_back(workspace_);
      for (const Graph::Use& use : graph.get_uses(node)) {
        if (use.buffer != Graph::kNone && graph.buffers[use.buffer].device == device)
          accessed.push_back(addresses_[use.buffer] + use.offset);
      }
    }
    std::ranges::sort(accessed);
    accessed.erase(std::ranges::unique(accessed).begin(), accessed.end());
    try {
      segment.launch = loaded_cuda_backend()->make_graph(
          device, std::move(accessed), [&] { launch_nodes(graph, frame, begin, end); });
    } catch (const Error&) {
      segment.has_failed = true;  // Nothing has run. Direct launches can fall back, or throw.
    }
  }
  if (segment.launch) segment.launch(KernelArgs({}, {}, {}, nullptr));
  else launch_nodes(graph, frame, begin, end);
}

}  // namespace rote::detail
