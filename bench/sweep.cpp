// Every call of calls.h at three sizes, contiguous and strided, forward and backward.
#include <map>

#include "calls.h"
#include "harness.h"

using namespace compat;

namespace {

// Images become channels last, and anything else transposed, with a gap after each column.
Tensor make_strided(const Tensor& tensor, In kind) {
  if (kind == In::Image) return tensor.contiguous(tx::MemoryFormat::ChannelsLast);
  if (kind == In::Volume) return tensor.contiguous(tx::MemoryFormat::ChannelsLast3d);
  if (tensor.dim() == 1) return tx::stack({tensor, tensor}, 1).select(1, 0);
  return tx::constant_pad_nd(tensor.mT().contiguous(), {0, 1}).narrow(-1, 0, tensor.size(-2)).mT();
}

class Sweep {
 public:
  Sweep(const Harness& harness, std::string size, Extents extents)
      : harness_(harness), size_(std::move(size)), extents_(extents) {}

  void time(const Call& call, bool is_strided) {
    const std::string name =
        "sweep/" + call.name + "/" + size_ + (is_strided ? "/strided" : "/contiguous");
    if (!harness_.selected(name + "/forward") && !harness_.selected(name + "/backward")) return;
    Operands x;
    for (const In kind : call.operands) x.push_back(get_cached_operand(kind, x.size()).detach());
    if (is_strided) x[0] = make_strided(x[0], call.operands[0]).detach();
    harness_.quick_row(name + "/forward", !call.is_random, [&] { return call.run(x); });
    Operands leaves;
    for (Tensor& tensor : x) {
      if (tensor.is_floating_point()) leaves.push_back(tensor.requires_grad_());
    }
    const Tensor result = call.run(x);
    // LibTorch has no gradient for floor_divide.
    if (!result.requires_grad() || call.name == "floor_divide") return;
    const Tensor weights = tx::empty_like(result).copy_(
        Values().uniform({result.dim() > 0 ? result.size(-1) : 1}).squeeze() + 2);
    harness_.quick_row(name + "/backward", !call.is_random,
                       [&] { return tx::autograd::grad({result}, leaves, {weights}, true)[0]; });
  }

 private:
  const Tensor& get_cached_operand(In kind, std::size_t position) {
    Tensor& tensor = operands_[{kind, position}];
    Values values(position + 1);
    if (!tensor.defined()) tensor = operand(kind, extents_, values);
    return tensor;
  }

  const Harness& harness_;
  std::string size_;
  Extents extents_;
  std::map<std::pair<In, std::size_t>, Tensor> operands_;
};

}  // namespace

int main(int argc, char** argv) try {
  const Harness harness(argc, argv);
  std::vector<std::pair<const char*, Extents>> sizes = {{"small", {7, 18, 2, 4, 6, 4}},
                                                        {"cached", {150, 250, 4, 16, 24, 8}},
                                                        {"large", {1500, 1400, 16, 32, 64, 16}}};
  // On a GPU, both smaller sizes are dominated by launch latency.
  if (get_device().is_cuda()) sizes = {sizes[0], {"large", {4000, 3000, 32, 64, 64, 16}}};
  for (const auto& [size, extents] : sizes) {
    Sweep sweep(harness, size, extents);
    for (const Call& call : all_calls()) {
      for (const bool is_strided : {false, true}) sweep.time(call, is_strided);
    }
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
