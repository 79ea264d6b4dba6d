// Compares the GPU with the CPU backend for every OpInfo entry.
#include <algorithm>

#include "gpu.h"
#include "tests/support/calls.h"
#include "tests/support/op_samples.h"
#include "tests/support/optimizer_cases.h"
#include "tests/support/sparse_samples.h"

using namespace rote;
using namespace rote::test;

namespace {

void check_test_case(const OpTestCase& test_case, Dtype dtype, double tolerance) {
  INFO("in ", dtype);
  const Tensors inputs = test_case.inputs_as(dtype);
  check_like_cpu(
      [&](const Tensors& x) {
        Tensors results = test_case.differentiate(x);
        // Also compare the running statistics, which the op updates in place.
        if (test_case.op_info.op == "batch_norm") results.insert(results.end(), {x[3], x[4]});
        return results;
      },
      test_case.random.random_bool() ? inputs : test_case.make_noncontiguous(inputs), tolerance);
}

// On the emulator each variant is compiled three times, so one op per kernel template is tested in
// full.
bool is_covered_by_another_op(const OpTestCase& test_case) {
  return test_case.op_info.shares_kernel_template && get_emulator() != nullptr;
}

bool has_vendor_kernel(const std::string& op) {
  return std::ranges::count(find_op(op).kernels(), kCUDA, &Kernel::device) > 1;
}

const std::vector<const Op*> kBuiltInOps = get_primitive_ops();

}  // namespace

TEST_SUITE("ops") {
  TEST_CASE("every op has a CUDA kernel") {
    for (const Op* op : kBuiltInOps) {
      INFO(op->name());
      CHECK(std::ranges::contains(op->kernels(), kCUDA, &Kernel::device));
    }
  }

  TEST_CASE("results and gradients match the CPU's in every dtype and layout") {
    for_each_op_sample(8, 1, [](const OpTestCase& test_case) {
      check_test_case(test_case, kFloat32, 2e-5);
      if (test_case.op_info.takes_integers) check_test_case(test_case, kInt8, 0);
      if (is_covered_by_another_op(test_case)) return;
      check_test_case(test_case, kFloat64, 1e-11);
      check_test_case(test_case, kFloat16, 8e-3);
      check_test_case(test_case, kBFloat16, 6e-2);
      if (test_case.op_info.takes_integers) check_test_case(test_case, kInt64, 0);
    });
  }

  TEST_CASE(
      "results and gradients match the CPU's at sizes that use vector loads and many blocks") {
    for_each_op_sample(3, kLarge, [](const OpTestCase& test_case) {
      if (!is_covered_by_another_op(test_case)) check_test_case(test_case, kFloat32, 5e-4);
    });
  }

  TEST_CASE("composite functions match the CPU's") {
    for (std::size_t item = 0; const compat::Call& call : compat::composed_calls()) {
      if (!is_in_test_shard(item++) || !is_selected(call.name)) continue;
      INFO(call.name);
      const auto differentiate = [&](const Tensors& x) {
        x[0].requires_grad_(x[0].is_floating_point());
        const Tensor result = run_seeded(call, x);
        return is_differentiable(call)
                   ? Tensors{result, autograd::grad(result.square().sum(), x[0])[0].contiguous()}
                   : Tensors{result};
      };
      check_like_cpu(differentiate, make_call_operands(call, kTiny, kFloat32), 1e-4);
    }
  }

  TEST_CASE("sparse kernels match the CPU's") {
    for_each_sparse_sample(1, [](const SparseSample& sample, const Tensors&, const Tensors& mixed) {
      const Tensors actual = differentiate(sample, {mixed[0].cuda(), mixed[1].cuda()});
      const Tensors expected = differentiate(sample, mixed);
      for (std::size_t i = 0; i < actual.size(); ++i)
        CHECK_CLOSE(actual[i].cpu(), expected[i], 1e-11);
    });
  }

  TEST_CASE("optimizers match their reference formulas on the GPU") { check_optimizers(kCUDA); }

  TEST_CASE("pinned batches give the CPU's gradients under autocast") {
    Random random(1);
    const data::Loader loader({random.uniform({8, 16}).to(kFloat32), arange(8) % 4},
                              {.batch_size = 4, .workers = 1, .pin_memory = true});
    const Tensor start = random.uniform({4, 16}).to(kFloat32);
    for (const Dtype dtype : {kBFloat16, kFloat16}) {
      const auto gradient = [&](Device device) {
        const Tensor weight = start.clone().to(device).requires_grad_();
        const AutocastGuard guard(dtype);
        for (const data::Samples& batch : loader) {
          CHECK(batch.data.is_pinned());
          const auto [input, target] = batch.to(device, true);
          const Tensor logits = linear(input, weight);
          CHECK(logits.dtype() == dtype);
          cross_entropy(logits, target).backward();
        }
        return weight.grad().cpu();
      };
      CHECK_CLOSE(gradient(kCUDA), gradient(kCPU), 1e-2);
    }
  }

  TEST_CASE("a failed device assert throws at the next synchronization") {
    const Tensor remainders = tensor({4, 2}).cuda() % tensor({3, 0}).cuda();
    CHECK_THROWS_CONTAINING(remainders.cpu(), "remainder: integer division by zero");
    CHECK_VALUES(remainders.cpu()[0], 1);
  }

  TEST_CASE("Rote's own kernels run when the vendor libraries decline" * emulator_only()) {
    const ScopeExit restored = without_vendors();
    for_each_op_sample(8, 1, [](const OpTestCase& test_case) {
      if (!has_vendor_kernel(test_case.op_info.op)) return;
      check_test_case(test_case, kFloat32, 2e-5);
      check_test_case(test_case, kFloat16, 8e-3);
    });
  }

  TEST_CASE("ops honour write requests on the GPU, and write nowhere else") {
    for_each_op_sample(3, 1, [](const OpTestCase& test_case) {
      if (is_covered_by_another_op(test_case)) return;
      const Op& op = find_op(test_case.op_info.op);
      const Attrs attrs = op.parse(test_case.sample.attributes);
      const Tensor like = test_case.run(test_case.inputs_as(kFloat32));
      check_like_cpu(
          [&](const Tensors& x) {
            const std::vector<Operand> operands(x.begin(), x.end());
            Tensors guarded;
            for (const WriteRequest request :
                 {WriteRequest::Skip, WriteRequest::Write, WriteRequest::Add}) {
              guarded.push_back(ones(like.numel() + 66, x[0].options().dtype(like.dtype())));
              Tensor target = guarded.back().narrow(0, 33, like.numel()).view(like.sizes());
              call_into(op, operands, Output(target, request), attrs);
            }
            if (like.sizes() == x[0].sizes() && like.dtype() == x[0].dtype())
              guarded.push_back(call_in_place(x[0], op, operands, attrs));
            return guarded;
          },
          test_case.inputs_as(kFloat32), 2e-5);
    });
  }
}
