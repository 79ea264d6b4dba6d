// Every rank runs every test.
#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>
#include <rote/distributed.h>

#include <future>
#include <iostream>

int main(int argc, char** argv) try {
  rote::set_num_threads(1);
  if (std::async(std::launch::async, rote::distributed::world_size).get() < 2)
    throw rote::Error("start two or more ranks with mpirun");
  doctest::Context context(argc, argv);
  context.setOption("minimal", rote::distributed::rank() != 0);
  return context.run();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
