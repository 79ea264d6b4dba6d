// Compiles each kernel with the real NVRTC for the emulated GPU, and also for the host,
// instrumented to call the emulator before each memory access.
#include <nvrtc.h>
#include <spawn.h>
#include <sys/wait.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "machine.h"
#include "module.h"

namespace fs = std::filesystem;
using namespace cuda_emulator;

struct _nvrtcProgram : KernelProgram {  // NOLINT(bugprone-reserved-identifier)
  std::string log = {};
  std::string image = {};
};

namespace {

std::string read_file(const fs::path& path) {
  return (std::ostringstream() << std::ifstream(path, std::ios::binary).rdbuf()).str();
}

void write_file(const fs::path& path, std::string_view text) {
  fs::create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << text;
}

const std::string& host_intrinsics() {
  static const std::string text = read_file(EMULATOR_DIR "/host_intrinsics.h");
  return text;
}

// For kernel_report, which compiles the sources for other architectures.
void save_source(const KernelProgram& program) {
  const char* directory = std::getenv("EMULATOR_SOURCES");
  if (directory == nullptr) return;
  write_file(fs::path(directory) / get_source_subdirectory(program) /
                 std::to_string(std::hash<std::string>()(program.source)),
             program.source);
}

class HostBuild {
 public:
  explicit HostBuild(const _nvrtcProgram& program) {
    require(mkdtemp(directory_.data()) != nullptr, "cannot create a temporary directory");
    for (std::size_t i = 0; i < program.header_names.size(); ++i) {
      const fs::path name = program.header_names[i];
      write_file(directory_ / name,
                 name.filename() == "intrinsics.h" ? host_intrinsics() : program.header_texts[i]);
    }
    write_file(directory_ + "/kernel.cpp", program.source + R"(
extern "C" char __ehdr_start[] __attribute__((visibility("hidden"))), _end[] __attribute__((visibility("hidden")));
struct ModuleInfo { unsigned long parameter_bytes[2]; const char *begin, *end; };
extern "C" const ModuleInfo emulator_module = {{sizeof(rote::gpu::Entry::Shape), sizeof(rote::gpu::Entry::Args)}, __ehdr_start, _end};
)");
    std::vector<std::string> command = {EMULATOR_COMPILER,
                                        "-std=c++20",
                                        "-O1",
                                        "-pipe",
                                        "-shared",
                                        "-fPIC",
                                        "-nostdlib",
                                        "-fno-exceptions",
                                        "-fno-gnu-unique",
                                        "-ffp-contract=off",
                                        "-fno-strict-aliasing",
                                        "-Wl,-Bsymbolic",
                                        "-fsanitize=kernel-address,alignment",
                                        "--param=asan-instrumentation-with-call-threshold=0",
                                        "--param=asan-stack=0",
                                        "--param=asan-globals=0",
                                        "-I" + directory_,
                                        directory_ + "/kernel.cpp",
                                        "-o" + directory_ + "/kernel.so"};
    std::vector<char*> arguments;
    arguments.reserve(command.size() + 1);
    for (std::string& word : command) arguments.push_back(word.data());
    arguments.push_back(nullptr);
    // Without this process's LD_PRELOAD.
    std::string path = std::string("PATH=") + std::getenv("PATH");
    char* environment[] = {path.data(), nullptr};
    require(posix_spawnp(&compiler_, arguments[0], nullptr, nullptr, arguments.data(),
                         environment) == 0,
            "cannot run the host's compiler");
  }
  ~HostBuild() {
    std::error_code ignored;
    fs::remove_all(directory_, ignored);
  }
  HostBuild(const HostBuild&) = delete;
  HostBuild& operator=(const HostBuild&) = delete;

  /// Waits for the compiler. Returns an empty string if compilation failed.
  std::string read_shared_object() const {
    waitpid(compiler_, nullptr, 0);
    return read_file(directory_ + "/kernel.so");
  }

 private:
  std::string directory_ = fs::temp_directory_path() / "rote-emulator-XXXXXX";
  pid_t compiler_ = 0;
};

nvrtcResult copy_to_buffer(const std::string& bytes, char* to) {
  return std::memcpy(to, bytes.c_str(), bytes.size() + 1), NVRTC_SUCCESS;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

// No real compiler has this version, so a real GPU never loads one of these images from a disk
// cache.
nvrtcResult nvrtcVersion(int* major, int* minor) {
  *major = machine().is_dry_run ? -2 : -1;
  *minor = static_cast<int>(
      std::hash<std::string>()(host_intrinsics() + read_file(EMULATOR_DIR "/nvrtc.cpp")));
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char*, int count,
                               const char* const* headers, const char* const* names) {
  *program = new _nvrtcProgram{{source, {names, names + count}, {headers, headers + count}}};
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) { return delete *program, NVRTC_SUCCESS; }

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
  return run_guarded(NVRTC_ERROR_INTERNAL_ERROR, [&] {
    constexpr std::string_view kTarget = "--gpu-architecture=sm_";
    require(std::string_view(options[0]).starts_with(kTarget),
            "the first option is not the architecture");
    program->options.assign(options, options + count);
    const auto set_image = [&](const std::string& object) {
      const ImageHeader header = {object.size(), std::stoi(options[0] + kTarget.size())};
      program->image = std::string(reinterpret_cast<const char*>(&header), sizeof header) + object;
    };
    if (machine().is_dry_run) {
      machine().skipped_compilations.push_back(static_cast<const KernelProgram&>(*program));
      set_image({});
      return NVRTC_SUCCESS;
    }
    ++machine().compilations;
    save_source(*program);
    const HostBuild build(*program);
    const Compilation compilation = compile_for_gpu(*program);
    const std::string object = build.read_shared_object();
    program->log = compilation.log;
    set_image(object);
    // Warnings count as errors.
    return compilation.has_cubin && compilation.log.empty() && !object.empty()
               ? NVRTC_SUCCESS
               : NVRTC_ERROR_COMPILATION;
  });
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, std::size_t* bytes) {
  return *bytes = program->log.size() + 1, NVRTC_SUCCESS;
}
nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) {
  return copy_to_buffer(program->log, log);
}
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, std::size_t* bytes) {
  return *bytes = program->image.size() + 1, NVRTC_SUCCESS;
}
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* image) {
  return copy_to_buffer(program->image, image);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
