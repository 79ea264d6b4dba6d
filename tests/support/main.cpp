#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>
#include <oneapi/tbb/global_control.h>
#include <rote/rote.h>

#include <cstdlib>
#include <string>

int main(int argc, char** argv) try {
  // By default, TBB limits the worker count to the core count.
  const tbb::global_control many_workers(tbb::global_control::max_allowed_parallelism, 8);
  if (const char* threads = std::getenv("ROTE_TEST_THREADS"))
    rote::set_num_threads(std::stoi(threads));
  return doctest::Context(argc, argv).run();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
