#include "tests/support/support.h"

using namespace rote;
using namespace rote::test;

namespace {

constexpr Index kOpen = kUnknown;
const PartialShape kAnyRank;

// Formats the inferred shapes of all inputs and of the first output.
std::string format_inferred(const char* name, const InferenceState<PartialShape>& known,
                            const AttributeStrings& attributes = {}) {
  const Op& op = find_op(name);
  const InferenceState<PartialShape> state = infer_shapes(op, known, op.parse(attributes));
  std::string text;
  for (const PartialShape& input : state.inputs) text += to_string(input) + " ";
  return text + "-> " + to_string(state.outputs[0]);
}

template <class Fact>
Conflict<Fact> catch_conflict(const std::function<void()>& action) {
  try {
    action();
  } catch (const Conflict<Fact>& conflict) {
    return conflict;
  }
  throw Error("there was no conflict");
}

}  // namespace

TEST_CASE("shapes are inferred forward and backward") {
  CHECK(format_inferred("relu", {{kAnyRank}, {{2, 3}}}) == "[2, 3] -> [2, 3]");
  CHECK(format_inferred("add", {{{kOpen, 3}, {5, kOpen}}}) == "[?, 3] [5, ?] -> [5, 3]");
  CHECK(format_inferred("add", {{{1, 3}, kAnyRank}, {{4, 5, kOpen}}}) ==
        "[1, 3] [4, 5, ?] -> [4, 5, 3]");
  CHECK(format_inferred("matmul", {{{3, kOpen}, {4, kOpen}}, {{kOpen, 7}}}) ==
        "[3, 4] [4, 7] -> [3, 7]");
  CHECK(format_inferred("matmul", {{{3, 4}, kAnyRank}, {{3, 7}}}) == "[3, 4] [4, 7] -> [3, 7]");
  CHECK(format_inferred("linear", {{{32, 8}, kAnyRank, kAnyRank}, {{kOpen, 10}}}) ==
        "[32, 8] [10, 8] [10] -> [32, 10]");
  CHECK(format_inferred("sum", {{kAnyRank}, {{5}}}, {{"dim", "1"}}) == "[5, ?] -> [5]");
  CHECK(format_inferred("conv2d", {{kAnyRank, {16, 3, 5, 5}}, {{8, kOpen, 26, 26}}},
                        {{"padding", "1"}}) == "[8, 3, 28, 28] [16, 3, 5, 5] -> [8, 16, 26, 26]");
  CHECK(format_inferred("batch_norm", {{{4, kOpen, 5}, kAnyRank, kAnyRank, {6}, kAnyRank}}) ==
        "[4, 6, 5] [6] [6] [6] [6] -> [4, 6, 5]");
}

TEST_CASE("dtypes and storage types are inferred forward and backward") {
  const auto matmul_types =
      infer_dtypes(find_op("matmul"), {{std::nullopt, std::nullopt}, {kFloat64}});
  CHECK(matmul_types == InferenceState<PartialDtype>{{kFloat64, kFloat64}, {kFloat64}});
  CHECK(infer_dtypes(find_op("add"), {{kInt8, kUInt8}}).outputs[0] == kInt16);
  CHECK(infer_dtypes(find_op("tanh"), {{PartialDtype()}, {kFloat16}}).inputs[0] == kFloat16);
  CHECK(
      !infer_dtypes(find_op("tanh"), {{PartialDtype()}, {kFloat32}}).inputs[0]);  // Or any integer.
  CHECK(infer_storage(find_op("atan2"), {{StorageType::Csr, std::nullopt}}).outputs[0] ==
        StorageType::Dense);

  const Op& op = define_op("test_keeps_storage", "For a test.")
                     .input("a", "First.")
                     .input("b", "Second.")
                     .storage([](const StorageInference& storage) { storage.unify_all(); });
  CHECK(infer_storage(op, {{std::nullopt, std::nullopt}, {StorageType::Csr}}).inputs[1] ==
        StorageType::Csr);
  const auto conflict = catch_conflict<PartialStorage>(
      [&] { infer_storage(op, {{StorageType::Csr, StorageType::Dense}}); });
  CHECK(conflict.index == 1);
  CHECK(std::string(conflict.what()) ==
        "test_keeps_storage: input 1 should be csr, not dense: a is csr, b is dense");
}

TEST_CASE("a conflict carries the operand's index and both values") {
  const auto shapes =
      catch_conflict<PartialShape>([] { infer_shapes(find_op("matmul"), {{{kOpen, 4}, {5, 6}}}); });
  CHECK(shapes.index == 1);
  CHECK(!shapes.is_output);
  CHECK(shapes.expected == PartialShape{4, 6});
  CHECK(shapes.found == PartialShape{5, 6});
  CHECK(std::string(shapes.what()) == "matmul: inner sizes differ: a is [?, 4], b is [5, 6]");

  const auto types =
      catch_conflict<PartialDtype>([] { linear(ones({1, 2}), ones({3, 2}), ones(3, kFloat64)); });
  CHECK(types.index == 2);
  CHECK(types.expected == kFloat32);
  CHECK(types.found == kFloat64);

  CHECK(catch_conflict<PartialShape>([] { ones(3).add_(ones({2, 3})); }).is_output);
  CHECK_THROWS_CONTAINING(infer_shapes(find_op("neg"), {{{2, -3}}}), "negative");
}
