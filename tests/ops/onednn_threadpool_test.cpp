// Checks the threadpool that Rote hands to oneDNN. This program defines the function that receives
// it, which takes precedence over oneDNN's own.
#include <dlfcn.h>

#include <atomic>
#include <oneapi/dnnl/dnnl_threadpool.hpp>

#include "tests/support/support.h"

using namespace rote;
using namespace rote::test;

namespace {

dnnl::threadpool_interop::threadpool_iface* received_pool = nullptr;

}  // namespace

dnnl_status_t dnnl_threadpool_interop_stream_create(dnnl_stream_t* stream, dnnl_engine_t engine,
                                                    void* threadpool) {
  received_pool = static_cast<dnnl::threadpool_interop::threadpool_iface*>(threadpool);
  return reinterpret_cast<decltype(&dnnl_threadpool_interop_stream_create)>(
      dlsym(RTLD_NEXT, __func__))(stream, engine, threadpool);
}

TEST_CASE("oneDNN's threadpool reports a parallel region exactly inside its tasks") {
  constexpr int kTaskCount = 6;
  const ScopeExit threads = with_threads(GENERATE(1, 3));
  conv2d(ones({1, 16, 8, 8}), ones({16, 16, 1, 1}));
  REQUIRE(received_pool != nullptr);
  CHECK(!received_pool->get_in_parallel());
  std::atomic<int> in_parallel_count = 0;
  received_pool->parallel_for(
      kTaskCount, [&](int, int) { in_parallel_count += received_pool->get_in_parallel() ? 1 : 0; });
  CHECK(in_parallel_count == kTaskCount);
  CHECK(!received_pool->get_in_parallel());
}
