#pragma once

#include "op_info.h"

namespace rote::test {

/// Returns the OpInfo entries of ops that take a tensor list and have an output.
std::vector<OpInfo> get_multi_tensor_op_infos();

}  // namespace rote::test
