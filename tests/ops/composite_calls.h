// Calls of the composites and options that the benchmark sweep's calls leave out.
#pragma once

#include "tests/support/calls.h"

namespace rote::test {

/// The sweep's calls, followed by the others.
const std::vector<compat::Call>& get_all_calls();

}  // namespace rote::test
