#include "train/distributed/consistency_check.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <sstream>

#include "base/fail.h"
#include "train/distributed/transport.h"

namespace rote::distributed {
namespace {

// Concatenates all ranks' items in rank order. Every rank must pass the same count.
template <class Item>
std::vector<Item> all_gather_items(std::vector<Item> local) {
  std::vector<Item> all(local.size() * world_size());
  const auto as_byte_tensor = [](std::vector<Item>& items) {
    return from_blob(items.data(), static_cast<int64_t>(items.size() * sizeof(Item)), kUInt8);
  };
  mpi_transport().all_gather(as_byte_tensor(local), as_byte_tensor(all));
  mpi_transport().finish();
  return all;
}

std::string broadcast_string(int root, std::string local) {
  local.resize(all_gather_items(std::vector{local.size()})[root]);
  mpi_transport().broadcast(from_blob(local.data(), std::ssize(local), kUInt8), root);
  mpi_transport().finish();
  return local;
}

std::pair<std::string, std::string> find_first_mismatch(const std::string& a,
                                                        const std::string& b) {
  const auto next_line = [](std::istream& text) {
    std::string line;
    return std::getline(text, line) ? line : "nothing more";
  };
  std::istringstream first(a);
  std::istringstream second(b);
  std::pair<std::string, std::string> lines;
  while (lines.first == lines.second && (first || second))
    lines = {next_line(first), next_line(second)};
  return lines;
}

}  // namespace

std::vector<double> check_ranks_match(const std::string& call, double value,
                                      std::string_view error_prefix) {
  struct CallRecord {
    std::uint64_t call[2];
    double value;
  };
  const XXH128_hash_t hash = XXH3_128bits(call.data(), call.size());
  const std::vector<CallRecord> records =
      all_gather_items(std::vector<CallRecord>{{{hash.low64, hash.high64}, value}});
  std::vector<double> values;
  for (int other = 0; other < std::ssize(records); ++other) {
    values.push_back(records[other].value);
    if (std::ranges::equal(records[other].call, records[0].call)) continue;
    const std::string first = broadcast_string(0, call);
    const auto [expected, found] = find_first_mismatch(first, broadcast_string(other, call));
    fail("{}: rank 0 has {}, but rank {} has {}", error_prefix, expected, other, found);
  }
  return values;
}

void propagate_failure(const std::string& call, const std::function<void()>& action) {
  std::exception_ptr failure;
  std::string reason = "an unknown exception";
  try {
    action();
  } catch (const std::exception& error) {
    failure = std::current_exception();
    reason = error.what();
  } catch (...) {
    failure = std::current_exception();
  }
  const std::vector<double> failed = check_ranks_match(call, failure ? 1 : 0);
  const auto failed_rank = static_cast<int>(std::ranges::find(failed, 1) - failed.begin());
  if (failed_rank == world_size()) return;
  reason = broadcast_string(failed_rank, reason);
  if (failure) std::rethrow_exception(failure);
  fail("{} failed on rank {}: {}", call, failed_rank, reason);
}

std::string describe_tensor(const Tensor& tensor) {
  if (!tensor.defined()) return "an undefined tensor";
  const TensorSpec on_cpu =
      tensor.is_sparse()
          ? TensorSpec::sparse(tensor.storage_type(), tensor.dtype(), kCPU, tensor.sizes())
          : TensorSpec(tensor.dtype(), kCPU, tensor.sizes());
  if (tensor.is_cpu()) return to_string(on_cpu);
  return formatted("{} on {}", on_cpu, tensor.is_cuda() ? "cuda" : "another device");
}

}  // namespace rote::distributed
