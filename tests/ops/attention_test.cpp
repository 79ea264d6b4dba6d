#include "tests/support/attention_cases.h"

using namespace rote;
using namespace rote::test;

TEST_CASE("attention follows its definition with masks, dropout and grouped heads") {
  Random random(1);
  for (int trial = 0; trial < 60; ++trial) {
    const auto sample = AttentionCase::make_random(random, trial % 3 == 0 ? 110 : 9, 1);
    check_attention(sample, kCPU, kFloat64, 1e-12, trial % 4 == 1);
    check_attention(sample, kCPU, kFloat32, 1e-5);
  }
}

TEST_CASE("attention broadcasts the leading sizes of its operands") {
  Random random(2);
  const Shape leading_sizes[] = {{}, {1}, {3}, {2, 1}, {2, 3}, {1, 3}, {4, 1, 1}, {4, 2, 3}};
  for (int trial = 0; trial < 60; ++trial) {
    const auto sample_operand = [&](Index rows, Index columns) {
      Shape shape = leading_sizes[random.between(0, std::ssize(leading_sizes) - 1)];
      shape.insert(shape.end(), {rows, columns});
      return random.uniform(shape);
    };
    const Tensor query = sample_operand(5, 4), key = sample_operand(6, 4),
                 value = sample_operand(6, 2), bias = sample_operand(1, 6);
    CHECK_CLOSE(scaled_dot_product_attention(query, key, value, bias),
                (query.matmul(key.mT()) / 2 + bias).softmax(-1).matmul(value), 1e-12);
  }
}

TEST_CASE("attention reports which operand is invalid") {
  const Tensor x = ones({2, 4, 3, 8});
  const Tensor three_heads = ones({2, 3, 3, 8});
  CHECK_THROWS_CONTAINING(scaled_dot_product_attention(x, three_heads, three_heads),
                          "do not broadcast");
  CHECK_THROWS_CONTAINING(
      scaled_dot_product_attention(x, three_heads, three_heads, {}, 0, false, {}, true),
      "head count of query must be a multiple");
  CHECK_THROWS_CONTAINING(scaled_dot_product_attention(x, x, x, ones({3, 5})),
                          "the mask must broadcast");
  CHECK_THROWS_CONTAINING(scaled_dot_product_attention(x, x, x, ones({3, 3}, kInt64)),
                          "the mask must be bool");
  CHECK_THROWS_CONTAINING(scaled_dot_product_attention(x, x, x, {}, 1.5), "dropout_p");
}
