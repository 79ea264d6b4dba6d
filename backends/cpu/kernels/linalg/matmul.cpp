// matmul and linear as a batched GEMM, on the native kernel or on oneDNN.
#include <hwy/detect_targets.h>

#include <algorithm>

#include "backends/common/batched_gemm.h"
#include "backends/cpu/kernels/linalg/gemm.h"
#include "backends/cpu/vendor/onednn.h"

namespace rote::cpu {
namespace {

using Form = BatchedGemm::Form;

TensorSpec request_operand(KernelSetup& setup, std::size_t i) {
  const TensorSpec& input = setup.input(i);
  const bool is_strided_vector = input.rank() == 1 && input.stride(0) > 1;
  if (input.dtype() != get_opmath_dtype(input.dtype()) || is_strided_vector)
    return make_opmath_contiguous(input);
  setup.read_as(i, input);
  return input;
}

BatchedGemm make_batched_gemm(KernelSetup& setup, Form form) {
  return {setup, request_operand(setup, 0), request_operand(setup, 1), form};
}

template <class T, Form F>
class NativeGemm {
 public:
  explicit NativeGemm(KernelSetup& setup) : batched_(make_batched_gemm(setup, F)) {}

  void operator()(const KernelArgs& args) const {
    const BatchedGemm& p = batched_;
    const Matrix<T> c = {args.out<T>(), p.n, 1};
    Gemm<T> first = {p.m,
                     p.n,
                     p.k,
                     {args.in<T>(0), p.a_row_stride, p.a_col_stride},
                     {args.in<T>(1), p.b_row_stride, p.b_col_stride},
                     c};
    if (p.adds) first.addend = c;
    if (p.has_bias) first.addend = {args.in<T>(2), 0, 1};
    if (p.batch.depth() == 0) parallel_gemm(first);
    else run_batch(first);
  }

 private:
  [[gnu::noinline]] void run_batch(const Gemm<T>& first) const {
    static constinit Cost cost("batched gemm", dtype_of<T>());
    const BatchedGemm& p = batched_;
    const auto get_problem = [&](Index step) {
      const auto [a_offset, b_offset] = p.batch.offsets_at(step);
      Gemm<T> problem = first;
      problem.a.data += a_offset;
      problem.b.data += b_offset;
      problem.c.data += step * p.m * p.n;
      if (p.adds) problem.addend = problem.c;
      return problem;
    };
    const Index steps = p.batch.steps();
    const Index batch_parallel_steps = steps - steps % get_available_threads();
    parallel_for(cost, batch_parallel_steps, gemm_units(p.m, p.n, p.k),
                 [&](Index begin, Index end) {
                   for (Index step = begin; step < end; ++step) gemm(get_problem(step));
                 });
    for (Index step = batch_parallel_steps; step < steps; ++step) parallel_gemm(get_problem(step));
  }

  BatchedGemm batched_;
};

template <class T>
using NativeMatmul = NativeGemm<T, Form::Matmul>;
template <class T>
using NativeLinear = NativeGemm<T, Form::Linear>;

Launch prepare_integers(KernelSetup& setup) {
  static constinit Cost cost("matmul", kInt64);
  const TensorSpec a = contiguous_as(setup.input(0), kInt64);
  const TensorSpec b = contiguous_as(setup.input(1), kInt64);
  setup.read_as(0, a);
  setup.read_as(1, b);
  setup.write_as(0, contiguous_as(setup.output(), kInt64));
  return [p = BatchedGemm(setup, a, b, Form::Matmul)](const KernelArgs& args) {
    parallel_for(cost, p.batch.steps() * p.m, p.n * p.k, [&](Index begin, Index end) {
      for (Index line = begin; line < end; ++line) {
        const auto [a_offset, b_offset] = p.batch.offsets_at(line / p.m);
        const auto* factors = args.in<std::uint64_t>(0) + a_offset + line % p.m * p.a_row_stride;
        auto* sums = args.out<std::uint64_t>() + line * p.n;
        std::fill_n(sums, p.n, 0);
        for (Index i = 0; i < p.k; ++i) {
          const auto* row = args.in<std::uint64_t>(1) + b_offset + i * p.b_row_stride;
          std::transform(row, row + p.n, sums, sums, [factor = factors[i]](auto term, auto sum) {
            return sum + factor * term;
          });
        }
      }
    });
  };
}

bool is_plain_matrix(Index rows, Index cols, Index row_stride, Index col_stride) {
  return (col_stride == 1 && row_stride >= cols) || (row_stride == 1 && col_stride >= rows);
}

// oneDNN benchmarks slower when both use AVX2, and on AMD CPUs.
bool is_native_gemm_faster() {
  if ((get_usable_targets() & HWY_AVX2) == 0) return false;
  return dnnl::get_effective_cpu_isa() < dnnl::cpu_isa::avx512_core ||
         ((get_usable_targets() & HWY_AVX3) != 0 && __builtin_cpu_is("amd"));
}

Launch prepare_onednn(KernelSetup& setup, Form form) {
  const Dtype dtype = setup.input(0).dtype();
  for (const std::size_t i : {0, 1}) setup.read_as(i, setup.input(i));
  const BatchedGemm p(setup, setup.input(0), setup.input(1), form);
  // The native GEMM would have to convert bfloat16 first.
  const bool is_worthwhile =
      dtype == kBFloat16
          ? p.n * p.k >= 4096 && dnnl::get_effective_cpu_isa() >= dnnl::cpu_isa::avx512_core_bf16
          : std::min({p.m, p.n, p.k}) >= 256 && !is_native_gemm_faster();
  // oneDNN's float32 sums drift with k. A bfloat16 result hides the error for longer.
  const Index max_depth = dtype == kBFloat16 ? 32 * kMaxUnslicedDepth : kMaxUnslicedDepth;
  if (p.batch.depth() > 0 || !is_worthwhile || p.k > max_depth ||
      !is_plain_matrix(p.m, p.k, p.a_row_stride, p.a_col_stride) ||
      !is_plain_matrix(p.k, p.n, p.b_row_stride, p.b_col_stride)) {
    return {};
  }
  return OnednnProgram::make(setup, [&](OnednnProgram& program) {
    const dnnl::memory::desc a =
        make_strided_desc({p.m, p.k}, {p.a_row_stride, p.a_col_stride}, dtype);
    const dnnl::memory::desc b =
        make_strided_desc({p.k, p.n}, {p.b_row_stride, p.b_col_stride}, dtype);
    const dnnl::memory::desc c = make_strided_desc({p.m, p.n}, {p.n, 1}, setup.output().dtype());
    const dnnl::memory::desc bias =
        p.has_bias ? make_strided_desc({1, p.n}, {p.n, 1}, dtype) : dnnl::memory::desc();
    dnnl::primitive_attr attributes = OnednnProgram::attributes();
    if (p.adds) {
      dnnl::post_ops add_to_output;
      add_to_output.append_sum();
      attributes.set_post_ops(add_to_output);
    }
    std::vector<OnednnProgram::Argument> arguments = {
        {DNNL_ARG_SRC, a, OnednnProgram::input(0)},
        {DNNL_ARG_WEIGHTS, b, OnednnProgram::input(1)},
        {DNNL_ARG_DST, c, OnednnProgram::output(0)}};
    if (p.has_bias) arguments.push_back({DNNL_ARG_BIAS, bias, OnednnProgram::input(2)});
    program.add(dnnl::matmul::primitive_desc(program.engine(), a, b, bias, c, attributes),
                std::move(arguments));
  });
}

[[maybe_unused]] const bool kAttached = [] {
  attach_floating<NativeMatmul>("matmul", "gemm", {.add = true});
  attach_floating<NativeMatmul>("matmul_widened", "gemm", {.add = true});
  attach_floating<NativeLinear>("linear", "gemm");
  attach("matmul", {.name = "integers",
                    .dtypes = kIntegerDtypes,
                    .prepare = prepare_integers,
                    .priority = kGeneralPriority});
  for (const auto& [op, form] : BatchedGemm::kOps) {
    attach(op, {.name = "onednn",
                .dtypes = {kFloat32, kBFloat16},
                .prepare = [form](KernelSetup& setup) { return prepare_onednn(setup, form); },
                .handles_add = form == Form::Matmul,
                .priority = kSpecialPriority});
  }
  return true;
}();

}  // namespace
}  // namespace rote::cpu
