#include <algorithm>

#include "base/fail.h"
#include "rote/distributed.h"
#include "train/distributed/consistency_check.h"

namespace rote::distributed {

std::pair<int64_t, int64_t> share_of(int64_t count) {
  if (count < 0) fail("share_of: the count is {}, but must be at least 0", count);
  const auto get_shard_begin = [&](int64_t rank) {
    return count / world_size() * rank + std::min(rank, count % world_size());
  };
  return {get_shard_begin(rank()), get_shard_begin(rank() + 1)};
}

void detail::start_epoch_on_all_ranks(const data::Passes& loader,
                                      const std::function<void()>& start) {
  std::string position = "the start of a ShardedLoader's epoch";
  for (const auto& [name, value] : loader.state_dict())
    position += formatted("\na ShardedLoader with {} {}", name, value.item<int64_t>());
  check_ranks_match(position);

  const Tensor local = get_rng_state();
  const Tensor rank0_state = local.clone();
  broadcast(rank0_state);
  set_rng_state(rank0_state);
  const auto restore = [](const Tensor* state) {
    if (rank() != 0) set_rng_state(*state);
  };
  const std::unique_ptr<const Tensor, decltype(restore)> restore_guard(&local);
  start();
}

}  // namespace rote::distributed
