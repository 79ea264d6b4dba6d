#include "op_samples.h"

#include <fnmatch.h>

#include <cstdlib>
#include <sstream>

#include "tests/ops/op_info/conv_pool.h"
#include "tests/ops/op_info/multi_tensor.h"
#include "tests/ops/op_info/recurrence.h"

namespace rote::test {

const std::vector<OpInfo>& get_op_infos() {
  static const std::vector<OpInfo> all = [] {
    std::vector<OpInfo> joined;
    for (const auto& family :
         {get_elementwise_op_infos(), get_indexing_op_infos(), get_reduction_op_infos(),
          get_network_op_infos(), get_multi_tensor_op_infos(), get_recurrence_op_infos(),
          get_conv_pool_op_infos()})
      joined.insert(joined.end(), family.begin(), family.end());
    return joined;
  }();
  return all;
}

bool is_in_test_shard(std::size_t item) {
  const char* setting = std::getenv("ROTE_TEST_SHARE");
  std::size_t shard_index = 0;
  std::size_t shard_count = 1;
  if (setting != nullptr) std::istringstream(setting) >> shard_index >> shard_count;
  return item % shard_count == shard_index;
}

bool is_selected(const std::string& op) {
  const char* pattern = std::getenv("ROTE_TEST_OPS");
  return pattern == nullptr || fnmatch(pattern, op.c_str(), FNM_EXTMATCH) == 0;
}

void for_each_op_sample(int count, Index scale,
                        const std::function<void(const OpTestCase&)>& check) {
  for (const OpInfo& op_info : get_op_infos()) {
    if (!is_in_test_shard(&op_info - get_op_infos().data()) || !is_selected(op_info.op)) continue;
    for (int seed = 0; seed < (op_info.shares_kernel_template && scale > 1 ? 1 : count); ++seed) {
      INFO(op_info.op, ", seed ", seed);
      Random random(seed * 31 + scale);
      check({op_info, random, op_info.sample_inputs(random, scale)});
    }
  }
}

}  // namespace rote::test
