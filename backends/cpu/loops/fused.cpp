#include "backends/cpu/loops/fused.h"

#include <span>

#include "backends/cpu/loops/tiling.h"
#include "backends/cpu/runtime/streaming.h"
#include "base/pool.h"

namespace rote::cpu {
namespace {

using FusedTiling = Tiling<Program::kMaxOperands>;

// An input of up to this size is likely in the last-level cache, where prefetching is pure
// overhead.
constexpr std::size_t kCachedBytes = 8 << 20;

// A long tile amortizes setup over many blocks, but each thread should get several tiles.
Index choose_tile_elements(const FusedTiling::Nest& nest) {
  constexpr Index kBlock = Interpreter::kTileElements;
  if (nest.depth() != 1) return kBlock;
  return kBlock * std::clamp<Index>(nest[0].size / kBlock / get_num_threads() / 16, 1, 16);
}

// A tile, and the byte stride between its blocks.
struct Operand {
  Tile tile;
  Index advance;
};

// The loops that compute a block. Their operands are resolved once for all blocks of a tile.
class Passes {
 public:
  static constexpr std::size_t get_required_bytes(std::size_t passes) {
    return passes * (sizeof(Pass) + kMaxMapOperands * sizeof(AdvancingPointer));
  }

  Passes(std::byte* memory, std::size_t max_passes)
      : passes_(reinterpret_cast<Pass*>(memory)),
        advancing_(reinterpret_cast<AdvancingPointer*>(passes_ + max_passes)) {}

  void add_loop(MapLoop loop, const Operand& result) {
    Pass& pass = passes_[count_++];
    pass.loop = loop;
    pass.convert = nullptr;
    next_operand_ = pass.tiles.data();
    add_operand(result);
  }
  void add_operand(const Operand& operand) {
    if (operand.advance != 0)
      advancing_[advancing_count_++] = {&next_operand_->data, operand.advance};
    *next_operand_++ = operand.tile;
  }
  void add_copy(Convert convert, const Operand& to, const Operand& from) {
    add_loop(nullptr, to);
    add_operand(from);
    passes_[count_ - 1].convert = convert;
  }
  void add_prefetch(const Operand& operand) {
    constexpr Index kBlocksAhead = 4;
    if (operand.tile.col_stride != 1) return;
    prefetch_ranges_.push_back(
        {static_cast<std::byte*>(operand.tile.data) + kBlocksAhead * operand.advance,
         operand.advance});
  }

  // Each pass issues a share of the prefetches, so that memory traffic overlaps with all passes.
  void run_next_block(Index rows, Index cols) {
    constexpr Index kCacheLineBytes = 64;
    for (Index p = 0; p < count_; ++p) {
      for (const auto& [start, bytes] : prefetch_ranges_) {
        for (Index at = p * kCacheLineBytes; at < bytes; at += count_ * kCacheLineBytes)
          __builtin_prefetch(start + at, 0, 2);
      }
      const auto& [loop, convert, tiles] = passes_[p];
      if (loop != nullptr) loop(tiles.data(), rows, cols);
      else convert(tiles[0], tiles[1], rows, cols);
    }
    for (const auto& [data, advance] : std::span(advancing_, advancing_count_))
      *data = static_cast<std::byte*>(*data) + advance;
    for (auto& [start, bytes] : prefetch_ranges_) start += bytes;
  }

 private:
  struct Pass {
    MapLoop loop;
    Convert convert;
    std::array<Tile, kMaxMapOperands> tiles;
  };
  struct AdvancingPointer {
    void** data;
    Index advance;
  };
  struct PrefetchRange {
    const std::byte* start;
    Index bytes;
  };

  Pass* passes_;
  AdvancingPointer* advancing_;
  Index count_ = 0;
  std::size_t advancing_count_ = 0;
  Tile* next_operand_ = nullptr;
  SmallVector<PrefetchRange, Program::kMaxOperands> prefetch_ranges_;
};

Launch prepare_fused(KernelSetup& setup) {
  const auto& attrs = setup.attrs<FusedAttrs>();
  const Program program = Program::parse(attrs.program);
  const Dims sizes = fused_sizes(setup);
  setup.take_as_given();
  setup.count_held_bytes(128 * (program.instructions.size() + Program::kMaxOperands));
  SmallVector<const TensorSpec*, Program::kMaxOperands> operands;
  SmallVector<Dtype, 4> output_dtypes;
  for (std::size_t o = 0; o < setup.output_count(); ++o)
    output_dtypes.push_back(operands.push_back(&setup.output(o))->dtype());
  for (std::size_t i = 0; i < setup.input_count(); ++i) operands.push_back(&setup.input(i));
  const auto inputs = ArrayRef<const TensorSpec*>(operands).slice(output_dtypes.size());

  if (program.reduction != nullptr) {
    setup.write_as(0, contiguous_as(setup.output(), output_dtypes[0]));
    const auto& [float32, float64, finish] = *program.reduction->find(get_reducer_table());
    static constinit Cost cost("fused reduction", kFloat32);
    Reducer reducer = program.compute == kFloat64 ? float64 : float32;
    reducer.cost = &cost;
    return prepare_reduction(setup, sizes, attrs.reduction(), inputs,
                             Interpreter(program, inputs, program.compute), reducer, finish);
  }
  FusedTiling::Nest nest = make_loop_nest<Program::kMaxOperands>(sizes, operands);
  const Index tile_elements = choose_tile_elements(nest);
  FusedTiling tiling(std::move(nest), operands, tile_elements);
  Interpreter interpreter(program, inputs, output_dtypes);
  bool streams = false;
  for (std::size_t o = 0; o < output_dtypes.size(); ++o) {
    const Convert stream = find_streaming_copy(setup.output(o));
    if (stream == nullptr || output_dtypes[o] != program.compute || tiling.col_stride(o) != 1)
      continue;
    interpreter.stream_output(o, stream);
    streams = true;
  }
  return [tiling = std::move(tiling), interpreter = std::move(interpreter), streams,
          outputs = output_dtypes.size()](const KernelArgs& args) {
    static constinit Cost cost("fused", kFloat32);
    parallel_for(cost, tiling.tile_count(), tiling.tile_units() * interpreter.cost(),
                 [&](Index begin, Index end) {
                   const StreamingStoreGuard store_guard(streams);
                   const detail::Scratch<std::byte> scratch(interpreter.scratch_bytes());
                   tiling.for_each_tile(
                       args, outputs, begin, end,
                       [&](const FusedTiling::Tiles& tiles, Index rows, Index cols) {
                         interpreter(tiles.data(), &tiles[outputs], rows, cols, scratch.data());
                       });
                 });
  };
}

[[maybe_unused]] const bool kAttached = (attach_general("fused", "tiled", prepare_fused), true);

}  // namespace

OpTable<LoopsByDtype> get_loop_table() {
  static const OpTable<LoopsByDtype> table("cpu loops");
  return table;
}

OpTable<FloatingReducers> get_reducer_table() {
  static const OpTable<FloatingReducers> table("cpu reducers");
  return table;
}

// The step that last reads a value may reuse its register, since loops can run in place.
Interpreter::Interpreter(const Program& program, ArrayRef<const TensorSpec*> inputs,
                         ArrayRef<Dtype> outputs)
    : register_bytes_(kTileElements * element_size(program.compute)),
      register_count_(1 + inputs.size()),
      max_passes_(inputs.size() + program.instructions.size() + outputs.size()),
      prefetches_(std::ranges::any_of(
          inputs, [](const TensorSpec* input) { return input->span_bytes() > kCachedBytes; })) {
  const Dtype compute = program.compute;
  std::vector<std::size_t> last_reader(program.inputs + program.instructions.size());
  for (std::size_t s = 0; s < program.instructions.size(); ++s) {
    for (const std::size_t operand : program.instructions[s].operands) last_reader[operand] = s;
  }
  for (const TensorSpec* input : inputs)
    inputs_.push_back({get_converter(compute, input->dtype()), input->dtype() != compute,
                       static_cast<Index>(element_size(input->dtype()))});
  for (const Dtype dtype : outputs)
    outputs_.push_back(
        {get_converter(dtype, compute), dtype != compute, static_cast<Index>(element_size(dtype))});

  std::vector<std::size_t> free;
  for (const auto& [op, dtype, operands] : program.instructions) {
    for (const std::size_t operand : operands) {
      if (operand >= program.inputs && last_reader[operand] == steps_.size()) {
        free.push_back(steps_[operand - program.inputs].result_register);
        last_reader[operand] = SIZE_MAX;
      }
    }
    if (free.empty()) free.push_back(register_count_++);
    Step& step = steps_.emplace_back(
        Step{(*op->find(get_loop_table()))[static_cast<std::size_t>(compute)].run, operands,
             free.back()});
    free.pop_back();
    if (dtype == compute || dtype == kBool) continue;
    step.narrow = get_converter(dtype, compute);
    step.widen = get_converter(compute, dtype);
    max_passes_ += 2;
  }
  for (std::size_t o = 0; o < outputs.size(); ++o)
    steps_[program.outputs[o] - program.inputs].output = o;
}

void Interpreter::stream_output(std::size_t output, Convert stream) {
  outputs_[output].convert = stream;
  outputs_[output].converts = outputs_[output].streams = true;
}

std::size_t Interpreter::scratch_bytes() const {
  return register_count_ * register_bytes_ + Passes::get_required_bytes(max_passes_);
}

void Interpreter::operator()(const Tile* outputs, const Tile* inputs, Index rows, Index cols,
                             std::byte* scratch) const {
  const bool prefetches = prefetches_ && rows == 1;
  // Shorter blocks spread the prefetches more evenly.
  const Index block = prefetches ? kTileElements / 2 : kTileElements;
  const auto get_register = [&](std::size_t register_index) {
    return Operand{{scratch + register_index * register_bytes_, cols, 1}, 0};
  };
  Passes passes(scratch + register_count_ * register_bytes_, max_passes_);
  const auto bind_external = [&](const Tile& tile, const OperandAccess& access) {
    const Operand operand = {tile, rows == 1 ? block * tile.col_stride * access.element_bytes : 0};
    if (prefetches && !access.streams) passes.add_prefetch(operand);
    return operand;
  };
  std::array<Operand, Program::kMaxOperands + Program::kMaxInstructions> values;
  std::size_t count = 0;
  for (const OperandAccess& access : inputs_) {
    const Operand source = bind_external(inputs[count], access);
    const Operand buffer = get_register(1 + count);
    Operand& value = values[count++];
    if (!access.converts && source.tile.col_stride <= 1) value = source;
    else if (source.advance != 0) passes.add_copy(access.convert, value = buffer, source);
    else value = {convert_to_buffer(access.convert, buffer.tile.data, source.tile, rows, cols), 0};
  }
  for (const Step& step : steps_) {
    const OperandAccess* access = step.output ? &outputs_[*step.output] : nullptr;
    const Operand output =
        access != nullptr ? bind_external(outputs[*step.output], *access) : Operand{};
    const bool writes_through =
        access != nullptr && !access->converts && output.tile.col_stride == 1;
    const Operand& result = values[count++] =
        writes_through ? output : get_register(step.result_register);
    passes.add_loop(step.loop, result);
    for (const std::size_t operand : step.operands) passes.add_operand(values[operand]);
    if (step.narrow != nullptr) {
      passes.add_copy(step.narrow, get_register(0), result);
      passes.add_copy(step.widen, result, get_register(0));
    }
    if (access != nullptr && !writes_through) passes.add_copy(access->convert, output, result);
  }
  for (Index remaining = cols; remaining > 0; remaining -= block)
    passes.run_next_block(rows, std::min(block, remaining));
}

}  // namespace rote::cpu
