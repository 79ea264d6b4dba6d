// usage: kernel_report [MODEL...] | --sources DIRECTORY
// Compiles each kernel that the models use, or that the emulator saved in DIRECTORY, for three
// architectures, and lists its registers, spills and load widths. Fails if one does not compile or
// spills.
#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <map>
#include <regex>
#include <sstream>
#include <thread>

#include "bench/training/emulated_models.h"

using namespace training;
using cuda_emulator::KernelProgram;

namespace {

constexpr std::array kArchitectures = {80, 90, 100};

// The compiler may spill a few registers to fit another block. No kernel of the models does.
constexpr long kMaxSpillBytes = 128;

constexpr const char* kLegend =
    R"(From the compiler's reports, not from a GPU. Each triple is for sm_80/sm_90/sm_100.
  spills  bytes of spill stores and loads; `stack` is all of a thread's local memory, in bytes
  loads   the global load instructions in sm_90's PTX, as count x bytes

  registers       spills        stack  loads                 kernel
)";

struct KernelResources {
  std::string error;  ///< The log, if it does not compile.
  long registers = 0;
  long spill_bytes = 0;
  long stack_bytes = 0;
  std::map<int, int, std::greater<>> load_counts = {};  ///< By width in bytes.
};

// ptxas reports each function that it did not inline, too.
long sum_matches(const std::string& log, const char* pattern) {
  const std::regex expression(pattern);
  long sum = 0;
  for (std::sregex_iterator match(log.begin(), log.end(), expression), end; match != end; ++match)
    sum += std::stol((*match)[1]);
  return sum;
}

// A load without a state space is generic, and counts as global.
std::map<int, int, std::greater<>> count_global_loads(const std::string& ptx) {
  static const std::regex kOtherSpace(R"(\.(param|shared|local|const))");
  static const std::regex kType(R"((?:\.v(\d))?\.[bfsu](\d+)$)");
  std::map<int, int, std::greater<>> counts;
  std::istringstream words(ptx);
  std::smatch type;
  for (std::string word; words >> word;) {
    if (word.starts_with("ld.") && !std::regex_search(word, kOtherSpace) &&
        std::regex_search(word, type, kType))
      ++counts[(type[1].matched ? std::stoi(type[1]) : 1) * std::stoi(type[2]) / 8];
  }
  return counts;
}

KernelResources measure_kernel(KernelProgram program, int architecture) {
  program.options[0] = "--gpu-architecture=sm_" + std::to_string(architecture);
  program.options.emplace_back("--ptxas-options=--verbose");
  const auto [has_cubin, log, ptx] = cuda_emulator::compile_for_gpu(program);
  const long registers = sum_matches(log, R"(Used (\d+) registers)");
  if (!has_cubin || registers == 0)
    return {.error = "expected machine code and a register count, got the log:\n" + log};
  return {{},
          registers,
          sum_matches(log, R"((\d+) bytes spill)"),
          sum_matches(log, R"((\d+) bytes stack frame)"),
          count_global_loads(ptx)};
}

struct KernelRow {
  KernelProgram program;
  std::array<KernelResources, kArchitectures.size()> resources = {};
};

std::vector<KernelRow> collect_kernels(const std::vector<std::string>& models) {
  cuda_emulator::Control& emulator = start_dry_run();
  std::map<std::string, KernelProgram> by_source;
  for (const std::string& model : models) {
    // Building a model compiles the kernels of its initialization, which no step uses.
    const Step step = make_warm_model(model);
    rote::finalize(rote::kCUDA);
    emulator.skipped_compilations.clear();
    step();
    for (const KernelProgram& program : std::exchange(emulator.skipped_compilations, {}))
      by_source.try_emplace(program.source, program);
  }
  std::vector<KernelRow> rows;
  rows.reserve(by_source.size());
  for (const auto& [source, program] : by_source) rows.push_back({program});
  return rows;
}

std::vector<KernelRow> read_kernels(const std::filesystem::path& directory) {
  // All kernels have the same headers and options.
  const KernelProgram example = collect_kernels({"ppo"}).at(0).program;
  std::vector<KernelRow> rows;
  for (const auto& file : std::filesystem::directory_iterator(
           directory / cuda_emulator::get_source_subdirectory(example))) {
    rows.emplace_back(example).program.source =
        (std::ostringstream() << std::ifstream(file.path()).rdbuf()).str();
  }
  std::ranges::sort(rows, {}, [](const KernelRow& row) { return row.program.source; });
  return rows;
}

void measure_kernels(std::vector<KernelRow>& rows) {
  std::atomic<std::size_t> next_index = 0;
  std::vector<std::jthread> workers(rote::get_num_threads());
  for (std::jthread& worker : workers) {
    worker = std::jthread([&] {
      for (std::size_t index = next_index++; index < rows.size(); index = next_index++) {
        for (std::size_t a = 0; a < kArchitectures.size(); ++a)
          rows[index].resources[a] = measure_kernel(rows[index].program, kArchitectures[a]);
      }
    });
  }
}

std::string get_kernel_type(const std::string& source) {
  constexpr std::string_view kPrefix = "using Entry = ";
  const std::size_t begin = source.find(kPrefix) + kPrefix.size();
  return source.substr(begin, source.find(";\n", begin) - begin);
}

/// Returns whether the kernel compiles everywhere, and spills at most `max_spill_bytes`.
bool print_row(const KernelRow& row, long max_spill_bytes) {
  for (const auto member : {&KernelResources::registers, &KernelResources::spill_bytes,
                            &KernelResources::stack_bytes}) {
    std::string triple;
    for (const KernelResources& resources : row.resources)
      triple += (triple.empty() ? "" : "/") + std::to_string(resources.*member);
    std::printf("%11s  ", triple.c_str());
  }
  std::string loads;
  for (const auto& [bytes, count] : row.resources[1].load_counts)
    loads += std::to_string(count) + "x" + std::to_string(bytes) + " ";
  std::printf("%-21s %s\n", loads.c_str(), get_kernel_type(row.program.source).c_str());
  bool has_passed = true;
  for (std::size_t a = 0; a < kArchitectures.size(); ++a) {
    const KernelResources& resources = row.resources[a];
    if (resources.error.empty() && resources.spill_bytes <= max_spill_bytes) continue;
    std::printf("  FAILS for sm_%d: %s\n", kArchitectures[a],
                resources.error.empty() ? "registers spill" : resources.error.c_str());
    has_passed = false;
  }
  return has_passed;
}

}  // namespace

int main(int argc, char** argv) try {
  const bool reads_sources = argc == 3 && argv[1] == std::string_view("--sources");
  const long max_spill_bytes = reads_sources ? kMaxSpillBytes : 0;
  std::vector<KernelRow> rows = reads_sources
                                    ? read_kernels(argv[2])
                                    : collect_kernels(select_models({argv + 1, argv + argc}));
  std::fprintf(stderr, "compiling %zu kernels for %zu architectures\n", rows.size(),
               kArchitectures.size());
  measure_kernels(rows);
  std::fputs(kLegend, stdout);
  std::size_t failure_count = 0;
  for (const KernelRow& row : rows) failure_count += print_row(row, max_spill_bytes) ? 0 : 1;
  std::printf("\n%zu of %zu kernels spill over %ld bytes or do not compile\n", failure_count,
              rows.size(), max_spill_bytes);
  return failure_count == 0 && !rows.empty() ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
