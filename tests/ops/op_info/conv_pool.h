#pragma once

#include "op_info.h"

namespace rote::test {

/// Returns the OpInfo entries of the convolution and pooling ops.
std::vector<OpInfo> get_conv_pool_op_infos();

}  // namespace rote::test
