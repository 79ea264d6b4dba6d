#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "gpu.h"

using namespace rote;
using namespace rote::test;
namespace fs = std::filesystem;

namespace {

ScopeExit with_environment_variable(const char* name, const std::string& value) {
  const char* found = std::getenv(name);
  const std::string previous = found != nullptr ? found : "";
  setenv(name, value.c_str(), 1);
  return ScopeExit([=] { setenv(name, previous.c_str(), 1); });
}

struct EmptyCache {
  std::vector<fs::path> list_files() const { return {fs::directory_iterator(directory), {}}; }

  // Runs a kernel as a new process would. Returns the emulator's compilation count, or -1 on a real
  // GPU.
  static long run_after_finalize(Dtype dtype = kFloat32) {
    finalize(kCUDA);
    const long before = get_emulator() != nullptr ? get_emulator()->compilations : 0;
    CHECK_VALUES(tensor({1, 2}, dtype).cuda().neg().cpu(), {-1, -2});
    return get_emulator() != nullptr ? get_emulator()->compilations - before : -1;
  }

  fs::path directory = fs::temp_directory_path() / ("rote-kernels-" + std::to_string(getpid()));
  ScopeExit setting = with_environment_variable("ROTE_KERNEL_CACHE", directory);
  ScopeExit removed{[this] { fs::remove_all(directory); }};
};

}  // namespace

TEST_SUITE("kernel cache") {
  TEST_CASE_FIXTURE(EmptyCache, "a kernel is compiled once, and again if its file is corrupted") {
    CHECK(run_after_finalize() != 0);
    CHECK(run_after_finalize() <= 0);
    REQUIRE(list_files().size() == 1);
    const fs::path file = list_files()[0];
    const auto size = fs::file_size(file);
    const std::function<void()> corruptions[] = {
        [&] { fs::resize_file(file, size / 2); }, [&] { fs::resize_file(file, 0); },
        [&] { std::fstream(file).seekp(static_cast<std::streamoff>(size / 2)) << "damage"; },
        [&] {
          run_after_finalize(kInt32);
          fs::rename(list_files()[list_files()[0] == file ? 1 : 0], file);
        }};
    for (const auto& corrupt : corruptions) {
      corrupt();
      CHECK(run_after_finalize() != 0);
      CHECK(run_after_finalize() <= 0);
      CHECK(list_files().size() == 1);
    }
  }

  TEST_CASE_FIXTURE(EmptyCache,
                    "the directory stays within its size limit, and keeps unrelated files") {
    run_after_finalize();
    const fs::path first = list_files()[0];
    const ScopeExit limited = with_environment_variable(
        "ROTE_KERNEL_CACHE_MB", std::to_string(2.6e-6 * static_cast<double>(fs::file_size(first))));
    std::ofstream(directory / "notes.txt") << std::string(1 << 20, 'x');
    run_after_finalize(kInt32);
    run_after_finalize();
    run_after_finalize(kInt64);
    CHECK(list_files().size() == 3);
    CHECK(fs::exists(first));
    CHECK(fs::exists(directory / "notes.txt"));
  }

  TEST_CASE_FIXTURE(EmptyCache,
                    "a directory that cannot be created only disables caching, and an invalid "
                    "limit is an error") {
    std::ofstream(directory) << "a file is in the way";
    CHECK(run_after_finalize() != 0);
    const ScopeExit limited = with_environment_variable("ROTE_KERNEL_CACHE_MB", "lots");
    CHECK_THROWS_CONTAINING(run_after_finalize(),
                            "ROTE_KERNEL_CACHE_MB is 'lots', but must be a number of megabytes");
  }
}
