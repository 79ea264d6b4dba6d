#include "compiler/trace/trace_cache.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>

#include "base/fail.h"
#include "compiler/trace/cuda_graphs.h"
#include "runtime/dispatch/mode_stack.h"
#include "runtime/profiler/collector.h"

namespace rote::detail {
namespace {

// An estimate of what a compiled node keeps alive.
constexpr std::size_t kBytesPerNode = 2048;
// One element-wise pass over this many elements takes longer than compiling it for the CPU.
constexpr std::int64_t kCompileAtOnceElements = 1 << 20;

struct CompiledTrace : CacheEntry {
  bool is_compiled = false;
  Graph graph;
  std::optional<CudaGraphRunner> cuda_runner;
};

using Words = ArrayRef<std::uint64_t>;

const std::string& decode_op_name(std::uint64_t word) {
  return std::bit_cast<const Op*>(word)->name();
}

const std::string& decode_first_op_name(Words key) { return decode_op_name(key[2]); }

KeyFields decode_fields(Words key) {
  const std::size_t node_count = key[0];
  const std::size_t use_count = key[1];
  const auto hash_words = [](Words words) {
    return XXH3_64bits(words.data(), words.size() * sizeof(std::uint64_t));
  };
  KeyFields fields = {{"number of kernels", node_count}};
  for (std::size_t n = 0; n < node_count; ++n) {
    fields.emplace_back(formatted("op of kernel {}", n), key[2 + 2 * n]);
    fields.emplace_back(formatted("plan of kernel {}, {}", n, decode_op_name(key[2 + 2 * n])),
                        key[3 + 2 * n]);
  }
  fields.emplace_back("operands' aliasing and offsets",
                      hash_words(key.slice(2 + 2 * node_count, 2 * use_count)));
  fields.emplace_back("results that are kept",
                      hash_words(key.slice(2 + 2 * node_count + 2 * use_count)));
  return fields;
}

constexpr KeyReader kKeyReader = {decode_first_op_name, decode_fields};

// Never destroyed.
const CacheCore& compiled_traces =
    *new CacheCore("capture", {.entries = 1024, .bytes = std::size_t{256} << 20}, &kKeyReader);

void add_graph_to(Key& key, const Graph& graph) {
  std::uint64_t* word =
      key.extend(2 + 2 * graph.nodes.size() + 2 * graph.uses.size() + graph.buffers.size());
  *word++ = graph.nodes.size();
  *word++ = graph.uses.size();
  for (const Graph::Node& node : graph.nodes) {
    *word++ = std::bit_cast<std::uint64_t>(node.kernel->plan.op);
    *word++ = node.kernel->id;
  }
  for (const Graph::Use& use : graph.uses) {
    *word++ = std::uint64_t{use.buffer} << 8 | static_cast<std::uint64_t>(use.request);
    *word++ = static_cast<std::uint64_t>(use.offset);
  }
  // The size of an allocated buffer affects only heuristics, and no result.
  for (const Graph::Buffer& buffer : graph.buffers)
    *word++ = (buffer.is_allocated ? 0 : buffer.bytes) << 8 |
              std::uint64_t{buffer.address_bits} << 1 | static_cast<std::uint64_t>(buffer.is_live);
}

bool should_compile_at_once(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Graph::Node& node) {
    return node.kernel->plan.device.is_cpu() &&
           node.kernel->kind == BoundKernel::Kind::Elementwise &&
           node.kernel->placeholders.back().numel() >= kCompileAtOnceElements;
  });
}

// Returns null if the trace has not repeated yet.
CompiledTrace* find_or_insert_entry(const Graph& recorded) {
  ThreadState& thread = this_thread();
  Key key;
  add_graph_to(key, recorded);

  auto* entry = static_cast<CompiledTrace*>(compiled_traces.probe(thread, key).entry);
  if (entry == nullptr) {
    auto new_entry = std::make_unique<CompiledTrace>();
    new_entry->dependencies = {&kEveryOp, recorded.nodes[0].kernel->plan.device.bit(),
                               sizeof(CompiledTrace) + recorded.nodes.size() * kBytesPerNode};
    entry = new_entry.get();
    compiled_traces.insert(thread, key, std::move(new_entry));
    if (!should_compile_at_once(recorded)) return nullptr;
  }
  return entry;
}

// Returns the time that it took, in nanoseconds.
std::int64_t compile_into(CompiledTrace& entry, const Graph& recorded, const Frame& frame) {
  const std::int64_t start = clock_now();
  entry.graph = compile(recorded, frame.attrs);
  if (recorded.nodes[0].kernel->plan.device.is_cuda()) entry.cuda_runner.emplace(entry.graph);
  entry.is_compiled = true;
  return clock_now() - start;
}

void count_run(const Graph& recorded, const Graph& launched, std::string_view end_reason,
               std::optional<std::int64_t> compile_time) {
  for_each_collector([&](ProfileCollector& collector) {
    const Plan& first = recorded.nodes[0].kernel->plan;
    Row& row = collector.writer().row(RowKind::Trace,
                                      {first.op->name(), end_reason, to_string(first.device)});
    row[TraceCounts::Runs].add(1);
    row[TraceCounts::Recorded].add(recorded.nodes.size());
    row[TraceCounts::Launched].add(launched.nodes.size());
    row[TraceCounts::Compilations].add(compile_time ? 1 : 0);
    row[TraceCounts::CompileTime].add(compile_time.value_or(0));
  });
}

}  // namespace

void run_cached(const Graph& recorded, Frame& frame, std::string_view end_reason) {
  CompiledTrace* entry = recorded.nodes.size() > 1 ? find_or_insert_entry(recorded) : nullptr;
  std::optional<std::int64_t> compile_time;
  if (entry != nullptr && !entry->is_compiled) compile_time = compile_into(*entry, recorded, frame);
  const Graph& graph = entry != nullptr ? entry->graph : recorded;
  count_run(recorded, graph, end_reason, compile_time);
  if (entry == nullptr) return run_graph(graph, frame);
  if (cache_mode() == CacheMode::Verify) return run_graph(graph, frame, &recorded);
  // Profilers and dispatch modes observe each kernel.
  if (entry->cuda_runner && get_collectors().empty() && top_mode == nullptr &&
      entry->cuda_runner->try_run(graph, frame))
    return;
  run_graph(graph, frame);
}

}  // namespace rote::detail
