#include "gpu.h"
#include "tests/support/scale_cases.h"

using namespace rote;
using namespace rote::test;

TEST_SUITE("ops") {
  TEST_CASE("16-bit composites have float32 intermediates on the GPU") {
    check_wide_intermediates(kCUDA);
  }

  TEST_CASE("squares stay in range on the GPU") { check_squares_stay_in_range(kCUDA); }

  TEST_CASE("long inner products do not drift on the GPU") {
    check_long_inner_products(kCUDA, get_emulator() != nullptr ? 70'000 : 10'000'000);
  }

  TEST_CASE("a few rows of a strided table are read and updated on the GPU") {
    check_strided_tables(kCUDA, kBFloat16);
  }

  TEST_CASE("pow rejects a negative integer exponent on the GPU") {
    check_negative_exponents(kCUDA);
  }
}
