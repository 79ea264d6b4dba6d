#include "backends/cpu/loops/reduce.h"

#include <algorithm>

#include "backends/common/loop_nest.h"
#include "backends/cpu/loops/fused.h"
#include "base/pool.h"

namespace rote::cpu {
namespace {

using Total = double;  // Or int64, which has the same size.
constexpr Index kBlockOutputs = 256;

// The value source of a single-input reduction: converts the input to the compute type.
struct InputConverter {
  static constexpr std::size_t kMaxInputs = 1;
  static constexpr Index kTileElements = 4096;

  static std::size_t scratch_bytes() { return 0; }
  static Index cost() { return 1; }
  void operator()(const Tile* to, const Tile* from, Index rows, Index cols, std::byte*) const {
    convert(*to, *from, rows, cols);
  }

  Convert convert;
};

// A task folds one chunk of the reduced loops into one block of outputs. A tile spans the innermost
// kept loop and the innermost reduced loop, with the more contiguous one along its rows. `Values`
// computes a tile from the input tiles.
template <class Values>
class Reduction {
 public:
  Reduction(KernelSetup& setup, IntArrayRef sizes, const ReduceAttrs& over,
            ArrayRef<const TensorSpec*> inputs, Values values, const Reducer& reducer,
            Finish finish)
      : values_(std::move(values)),
        reducer_(reducer),
        divides_(finish == Finish::DivideByCount),
        input_count_(inputs.size()),
        count_(over.count(sizes)),
        output_bytes_(static_cast<Index>(element_size(setup.output().dtype()))),
        store_(get_converter(setup.output().dtype(),
                             is_floating_point(reducer.compute) ? kFloat64 : kInt64)) {
    if (setup.request() == WriteRequest::Add)
      reload_ = get_converter(kFloat64, setup.output().dtype());
    split_axes(sizes, over, inputs);
    const auto largest_input =
        std::ranges::max_element(inputs, {}, &TensorSpec::numel) - inputs.begin();
    by_columns_ = kept_.size > 1 && (reduced_.size < 8 ? kept_.size > reduced_.size
                                                       : kept_.strides[largest_input] <
                                                             reduced_.strides[largest_input]);
    const Index stride = by_columns_ ? kept_.strides[0] : reduced_.strides[0];
    reads_in_place_ = kInputs == 1 && inputs[0]->dtype() == reducer.compute &&
                      (stride == 1 || inputs[0]->numel() <= 1);
    for (std::size_t k = 0; k < inputs.size(); ++k)
      input_bytes_[k] = static_cast<Index>(element_size(inputs[k]->dtype()));
    width_ = std::min(
        kept_.size, by_columns_ ? kBlockOutputs
                                : std::clamp<Index>(kBufferElements / std::max<Index>(count_, 1), 1,
                                                    kBlockOutputs));
    block_count_ = ceil_div(kept_.size, width_) * other_kept_.steps();
    chunks_ = Chunks(count_, width_, 64 / block_count_);
    if (chunks_.size() > 1)
      setup.reserve_workspace(block_count_ * chunks_.size() * width_ * sizeof(Total));
  }

  void operator()(const KernelArgs& args) const {
    if (block_count_ == 1 && chunks_.size() == 1) {
      run_unchunked(args, 0, 1);
    } else if (chunks_.size() == 1) {
      parallel_for(*reducer_.cost, block_count_, width_ * count_ * values_.cost(),
                   [&](Index begin, Index end) { run_unchunked(args, begin, end); });
    } else {
      run_in_chunks(args);
    }
  }

 private:
  static constexpr std::size_t kInputs = Values::kMaxInputs;
  static constexpr Index kBufferElements = Values::kTileElements;
  using Nest = LoopNest<kInputs + 1>;  // Strides of the inputs, then of the output.
  using Tiles = std::array<Tile, kInputs>;

  struct Block {
    std::array<std::byte*, kInputs> inputs;
    std::byte* output;
    Index width;
  };

  std::size_t input_count() const { return kInputs == 1 ? 1 : input_count_; }

  void split_axes(IntArrayRef sizes, const ReduceAttrs& over, ArrayRef<const TensorSpec*> inputs) {
    const auto is_reduced = [axes = over.axes(std::ssize(sizes))](Index axis) {
      return (axes >> axis & 1U) != 0;
    };
    const Dims output_strides = dense_strides(over.kept_sizes(sizes));
    for (const Index axis : axis_order(sizes, inputs)) {
      typename Nest::Loop loop{sizes[axis]};
      for (std::size_t k = 0; k < inputs.size(); ++k)
        loop.strides[k] = broadcast_stride(*inputs[k], std::ssize(sizes), axis);
      loop.strides[kInputs] = is_reduced(axis) ? 0 : output_strides[axis];
      (is_reduced(axis) ? other_reduced_ : other_kept_).add(loop);
    }
    kept_ = other_kept_.take();
    reduced_ = other_reduced_.take();
  }

  Block get_block(const KernelArgs& args, Index index) const {
    Block block;
    for (std::size_t k = 0; k < input_count(); ++k)
      block.inputs[k] = args.input(k).impl()->get_data();
    block.output = args.output().impl()->get_data();
    block.width = width_;
    if (block_count_ == 1) return block;
    const Index blocks_per_row = ceil_div(kept_.size, width_);
    const Index first = index % blocks_per_row * width_;
    const auto offsets = other_kept_.offsets_at(index / blocks_per_row);
    for (std::size_t k = 0; k < input_count(); ++k)
      block.inputs[k] += (offsets[k] + first * kept_.strides[k]) * input_bytes_[k];
    block.output += (offsets[kInputs] + first * kept_.strides[kInputs]) * output_bytes_;
    block.width = std::min(width_, kept_.size - first);
    return block;
  }

  void fold_tile(Total* totals, Tile tile, Index width, Index length) const {
    if (by_columns_) reducer_.fold_columns(totals, tile, length, width);
    else reducer_.fold_rows(totals, tile, width, length);
  }

  [[gnu::noinline]] void fold_computed(Total* totals, Tiles& tiles, Index width,
                                       Index length) const {
    const detail::Scratch<Total> buffer(kBufferElements + values_.scratch_bytes() / sizeof(Total));
    for (Index done = 0; done < length;) {
      const Index step_length = std::min(length - done, kBufferElements / width);
      const Tile computed = {buffer.data(), by_columns_ ? width : step_length, 1};
      values_(&computed, tiles.data(), by_columns_ ? step_length : width,
              by_columns_ ? width : step_length,
              reinterpret_cast<std::byte*>(buffer.data() + kBufferElements));
      fold_tile(totals, computed, width, step_length);
      for (std::size_t k = 0; k < input_count(); ++k)
        tiles[k].data = static_cast<std::byte*>(tiles[k].data) +
                        step_length * reduced_.strides[k] * input_bytes_[k];
      done += step_length;
    }
  }

  void fold(Total* totals, const Block& block, Index begin, Index end) const {
    reducer_.start(totals, block.width);
    while (begin < end) {
      const Index outer = begin < reduced_.size ? 0 : begin / reduced_.size;
      const Index start = begin - outer * reduced_.size;
      const Index length = std::min(reduced_.size - start, end - begin);
      const auto offsets = other_reduced_.offsets_at(outer);
      Tiles tiles;
      for (std::size_t k = 0; k < input_count(); ++k) {
        std::byte* data =
            block.inputs[k] + (offsets[k] + start * reduced_.strides[k]) * input_bytes_[k];
        tiles[k] = by_columns_ ? Tile{data, reduced_.strides[k], kept_.strides[k]}
                               : Tile{data, kept_.strides[k], reduced_.strides[k]};
      }
      if (reads_in_place_) fold_tile(totals, tiles[0], block.width, length);
      else fold_computed(totals, tiles, block.width, length);
      begin += length;
    }
  }

  [[gnu::noinline]] void add_output(Total* totals, const Block& block) const {
    std::array<Total, kBlockOutputs> previous;
    reload_({previous.data(), 0, 1}, {block.output, 0, kept_.strides[kInputs]}, 1, block.width);
    for (Index i = 0; i < block.width; ++i) totals[i] += previous[i];
  }

  void store(const KernelArgs& args, Total* totals, const Block& block) const {
    if (reducer_.finish != nullptr) reducer_.finish(totals, block.width, args);
    for (Index i = 0; divides_ && i < block.width; ++i) totals[i] /= static_cast<double>(count_);
    if (reload_ != nullptr) add_output(totals, block);
    store_({block.output, 0, kept_.strides[kInputs]}, {totals, 0, 1}, 1, block.width);
  }

  void run_unchunked(const KernelArgs& args, Index begin, Index end) const {
    std::array<Total, kBlockOutputs> totals;
    for (Index index = begin; index < end; ++index) {
      const Block block = get_block(args, index);
      fold(totals.data(), block, 0, count_);
      store(args, totals.data(), block);
    }
  }

  [[gnu::noinline]] void run_in_chunks(const KernelArgs& args) const {
    const auto get_totals = [&](Index chunk, Index block) {
      return args.workspace<Total>() + (chunk * block_count_ + block) * width_;
    };
    parallel_for(*reducer_.cost, chunks_.size() * block_count_,
                 width_ * chunks_.max_size() * values_.cost(), [&](Index begin, Index end) {
                   for (Index task = begin; task < end; ++task) {
                     const Index chunk = task / block_count_;
                     fold(get_totals(chunk, task % block_count_),
                          get_block(args, task % block_count_), chunks_.begin(chunk),
                          chunks_.end(chunk));
                   }
                 });
    for (Index index = 0; index < block_count_; ++index) {
      const Block block = get_block(args, index);
      for (Index chunk = 1; chunk < chunks_.size(); ++chunk)
        reducer_.merge(get_totals(0, index), get_totals(chunk, index), block.width);
      store(args, get_totals(0, index), block);
    }
  }

  Values values_;
  Reducer reducer_;
  bool divides_;
  bool by_columns_;
  bool reads_in_place_;
  std::size_t input_count_;
  Index count_;  // Reduced elements per output.
  std::array<Index, kInputs> input_bytes_;
  Index output_bytes_;
  Convert store_;
  Convert reload_ = nullptr;  // Set for WriteRequest::Add (floating point only).
  Nest::Loop kept_;
  Nest other_kept_;
  Nest::Loop reduced_;
  Nest other_reduced_;
  Index width_;
  Index block_count_;
  Chunks chunks_{0, 0};
};

}  // namespace

Launch prepare_reduction(KernelSetup& setup, const ReduceAttrs& over, const Reducer& reducer,
                         Finish finish) {
  const TensorSpec input = setup.input_as_read(0);
  return Reduction(setup, input.sizes(), over, &input,
                   InputConverter{get_converter(reducer.compute, input.dtype())}, reducer, finish);
}

Launch prepare_reduction(KernelSetup& setup, const Reducer& reducer, Finish finish) {
  request_reduction_input(setup, reducer.compute);
  return prepare_reduction(setup, setup.attrs<ReduceAttrs>(), reducer, finish);
}

Launch prepare_reduction(KernelSetup& setup, IntArrayRef sizes, const ReduceAttrs& over,
                         ArrayRef<const TensorSpec*> inputs, Interpreter values,
                         const Reducer& reducer, Finish finish) {
  return Reduction(setup, sizes, over, inputs, std::move(values), reducer, finish);
}

}  // namespace rote::cpu
