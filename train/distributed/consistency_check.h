// Turns mismatched collective calls into an error on all ranks, where MPI would hang.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "rote/tensor.h"

namespace rote::distributed {

/// Throws unless all ranks pass the same `call`. The error shows `error_prefix` and the first line
/// that differs. Returns each rank's `value`.
std::vector<double> check_ranks_match(
    const std::string& call, double value = 0,
    std::string_view error_prefix = "the ranks are at different calls");

/// Runs `action`. If that throws on any rank, this throws on all.
void propagate_failure(const std::string& call, const std::function<void()>& action);

/// Formats what must match between ranks, as in "float32[3, 4] on cuda". Omits the GPU index, which
/// differs between ranks.
std::string describe_tensor(const Tensor& tensor);

}  // namespace rote::distributed
