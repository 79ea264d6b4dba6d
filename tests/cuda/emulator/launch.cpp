// Runs kernels one block at a time. Each thread of a block is a fiber with its own stack, so that
// it can yield at a barrier or a shuffle.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "machine.h"
#include "module.h"

using namespace cuda_emulator;

struct CUfunc_st {
  void (*entry)(const void*, const void*);
  std::string name;
  CUmod_st* module;
};

struct CUmod_st {
  int device;
  int file = -1;
  void* library = nullptr;  ///< Null in a dry run, like `info`.
  const ModuleInfo* info = nullptr;
  CUfunc_st function = {};
  Clock launches = {};
};

// Saves this stack's pointer in `from`, and resumes the fiber saved at `to`. swapcontext would make
// a system call each time, and a reduction switches thousands of times in each block.
extern "C" void emulator_switch(void** from, void* to);
asm(R"(
.text
.hidden emulator_switch
.globl emulator_switch
emulator_switch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
)");

namespace {

constexpr int kMaxThreads = 1024;
constexpr int kWarp = 32;
constexpr int kResidentBlocks = 2;  // Per multiprocessor.
constexpr std::size_t kStackBytes = (std::size_t{64} << 10) + 64;

enum class State : std::uint8_t { Ready, AtShuffle, AtBarrier, Done };

struct Thread {
  void* stack_pointer;
  State state;
  int shuffle_mask;
  long double shuffle_input;  // Holds any double or long.
  long double shuffle_output;
};

// The only memory that a kernel may access besides device memory and its module.
struct PrivateMemory {
  alignas(16) std::byte parameters[2][4096];
  alignas(16) std::byte stacks[kMaxThreads][kStackBytes];
} private_memory;

struct LaunchState {
  Work* work;
  const CUfunc_st* function;
  unsigned block;
  unsigned block_count;
  bool is_cooperative;
  int phase;        // The whole grid runs once for each phase, and skips the others.
  int phase_count;  // Discovered so far.
  int thread;
  void* scheduler;
  const char* violation;
  std::array<Thread, kMaxThreads> threads;
} launch_state;

void yield_to_scheduler(State state) {
  Thread& self = launch_state.threads[launch_state.thread];
  self.state = state;
  emulator_switch(&self.stack_pointer, launch_state.scheduler);
}

void run_thread() {
  launch_state.function->entry(private_memory.parameters[0], private_memory.parameters[1]);
  yield_to_scheduler(State::Done);
}

void report_violation(const char* rule) {
  launch_state.violation = rule;
  yield_to_scheduler(State::Done);
}

void on_access(const void* address, std::size_t bytes, bool writes) {
  const ModuleInfo& module = *launch_state.function->module->info;
  if ((address >= &private_memory && address < &private_memory + 1) ||
      (address >= module.begin && address < module.end))
    return;
  if (const char* rule = launch_state.work->try_access(address, bytes, writes))
    report_violation(rule);
}

// Runs a warp until each of its threads has ended or reached a barrier.
void run_warp(Thread* warp) {
  for (;;) {
    for (Thread* thread = warp; thread < warp + kWarp; ++thread) {
      launch_state.thread = static_cast<int>(thread - launch_state.threads.data());
      if (thread->state == State::Ready)
        emulator_switch(&launch_state.scheduler, thread->stack_pointer);
      if (launch_state.violation != nullptr)
        throw Violation{launch_state.function->name + ": " + launch_state.violation};
    }
    const auto shuffling = std::count_if(
        warp, warp + kWarp, [](const Thread& thread) { return thread.state == State::AtShuffle; });
    if (shuffling == 0) return;
    require(shuffling == kWarp, "a shuffle is not executed by every thread of the warp");
    for (int lane = 0; lane < kWarp; ++lane) {
      warp[lane].shuffle_output = warp[lane ^ warp[lane].shuffle_mask].shuffle_input;
      warp[lane].state = State::Ready;
    }
  }
}

// Even blocks run their warps in ascending order and odd ones in descending order, to expose
// missing barriers.
void run_block(int threads) {
  for (int t = 0; t < threads; ++t) {
    // Six registers to pop, the return address, and the padding that a call would leave.
    auto** top = reinterpret_cast<void**>(private_memory.stacks[t] + kStackBytes) - 8;
    top[6] = reinterpret_cast<void*>(run_thread);
    launch_state.threads[t] = {top, State::Ready, 0, 0, 0};
  }
  const auto end = launch_state.threads.begin() + threads;
  for (;;) {
    for (int t = 0; t < threads; t += kWarp)
      run_warp(&launch_state.threads[launch_state.block % 2 == 0 ? t : threads - kWarp - t]);
    const auto waiting = std::count_if(launch_state.threads.begin(), end, [](const Thread& thread) {
      return thread.state == State::AtBarrier;
    });
    if (waiting == 0) return;
    require(waiting == threads, "a barrier is not reached by every thread of the block");
    std::for_each(launch_state.threads.begin(), end,
                  [](Thread& thread) { thread.state = State::Ready; });
  }
}

void launch_grid(CUfunction function, unsigned blocks, unsigned threads, CUstream stream,
                 void** parameters, bool is_cooperative) {
  require(blocks > 0 && blocks <= INT32_MAX && threads > 0 && threads <= kMaxThreads &&
              threads % kWarp == 0,
          "blocks must be in [1, INT32_MAX], and threads a multiple of 32 in [32, 1024]");
  require(function->module->device == current_device(), "a kernel is launched in another context");
  if (skip_in_dry_run(function->name, stream)) return;
  const auto& bytes = function->module->info->parameter_bytes;
  require(bytes[0] + bytes[1] <= 4096, "a kernel's parameters take more than 4 KiB");
  const auto copy_parameter = [&](int p) {
    return std::string(static_cast<const char*>(parameters[p]), bytes[p]);
  };
  enqueue(stream, [=, copies = std::array{copy_parameter(0), copy_parameter(1)}](CUstream on) {
    for (const int p : {0, 1})
      std::memcpy(private_memory.parameters[p], copies[p].data(), copies[p].size());
    Work work(function->name, on);
    function->module->launches.join(work.epoch());
    launch_state.work = &work;
    launch_state.function = function;
    launch_state.violation = nullptr;
    launch_state.block_count = blocks;
    launch_state.is_cooperative = is_cooperative;
    launch_state.phase_count = 1;
    for (launch_state.phase = 0; launch_state.phase < launch_state.phase_count;
         ++launch_state.phase) {
      for (launch_state.block = 0; launch_state.block < blocks; ++launch_state.block)
        run_block(static_cast<int>(threads));
    }
  });
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-inconsistent-declaration-parameter-name)
extern "C" {

int emulator_thread_index() { return launch_state.thread; }
unsigned emulator_block_index() { return launch_state.block; }
unsigned emulator_block_count() { return launch_state.block_count; }
bool emulator_enter_phase(int phase) {
  if (phase > 0 && !launch_state.is_cooperative)
    report_violation("a grid barrier needs a cooperative launch");
  launch_state.phase_count = std::max(launch_state.phase_count, phase + 1);
  return phase == launch_state.phase;
}
void emulator_sync_block() { yield_to_scheduler(State::AtBarrier); }

long double emulator_shuffle_xor(long double value, int mask) {
  Thread& self = launch_state.threads[launch_state.thread];
  self.shuffle_input = value;
  self.shuffle_mask = mask;
  yield_to_scheduler(State::AtShuffle);
  return self.shuffle_output;
}

// Callbacks of the host compiler's sanitizer instrumentation.
#define ROTE_HOOKS(bytes)                                                                \
  void __asan_load##bytes##_noabort(void* address) { on_access(address, bytes, false); } \
  void __asan_store##bytes##_noabort(void* address) { on_access(address, bytes, true); }
ROTE_HOOKS(1)
ROTE_HOOKS(2)
ROTE_HOOKS(4)
ROTE_HOOKS(8)
ROTE_HOOKS(16)
void __asan_loadN_noabort(void* address, std::size_t bytes) { on_access(address, bytes, false); }
void __asan_storeN_noabort(void* address, std::size_t bytes) { on_access(address, bytes, true); }
void __ubsan_handle_type_mismatch_v1(void*, void*) { report_violation("a misaligned access"); }
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return run_guarded(CUDA_ERROR_INVALID_IMAGE, [&] {
    ImageHeader header;
    std::memcpy(&header, image, sizeof header);
    require(header.architecture == (current_device() == 0 ? 90 : 80),
            "a kernel is for another architecture");
    if (machine().is_dry_run) {
      *module = new CUmod_st{current_device()};
      ++machine().live_objects;
      return;
    }
    const int file = memfd_create("kernel", MFD_CLOEXEC);
    require(write(file, static_cast<const char*>(image) + sizeof header, header.bytes) ==
                static_cast<ssize_t>(header.bytes),
            "cannot write the kernel image to a memfd");
    // The file stays open, since the dynamic loader identifies libraries by path.
    void* library = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
    if (library == nullptr) throw Violation{dlerror()};
    *module = new CUmod_st{current_device(), file, library,
                           static_cast<const ModuleInfo*>(dlsym(library, "emulator_module"))};
    ++machine().live_objects;
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  void* entry = module->library != nullptr ? dlsym(module->library, name) : nullptr;
  module->function = {reinterpret_cast<decltype(CUfunc_st::entry)>(entry), name, module};
  *function = &module->function;
  return entry != nullptr || machine().is_dry_run ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuModuleUnload(CUmodule module) {
  return run_guarded(CUDA_ERROR_ILLEGAL_STATE, [&] {
    require(machine().host.covers(module->launches),
            "a module is unloaded while its kernel may be running");
    if (module->library != nullptr) {
      dlclose(module->library);
      close(module->file);
    }
    delete module;
    --machine().live_objects;
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned grid_y, unsigned grid_z,
                        unsigned threads, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** parameters, void** extra) {
  return run_guarded(CUDA_ERROR_LAUNCH_FAILED, [&] {
    require(grid_y * grid_z * block_y * block_z == 1 && shared_bytes == 0 && extra == nullptr,
            "the emulator supports only 1-d launches without dynamic shared memory");
    launch_grid(function, blocks, threads, stream, parameters, false);
  });
}

CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned blocks, unsigned grid_y,
                                   unsigned grid_z, unsigned threads, unsigned block_y,
                                   unsigned block_z, unsigned shared_bytes, CUstream stream,
                                   void** parameters) {
  return run_guarded(CUDA_ERROR_LAUNCH_FAILED, [&] {
    require(grid_y * grid_z * block_y * block_z == 1 && shared_bytes == 0,
            "the emulator supports only 1-d launches without dynamic shared memory");
    require(blocks <= kMultiprocessorCount * kResidentBlocks,
            "a cooperative launch has more blocks than can be resident");
    launch_grid(function, blocks, threads, stream, parameters, true);
  });
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* count, CUfunction, int, std::size_t) {
  return *count = kResidentBlocks, CUDA_SUCCESS;
}
// NOLINTEND(bugprone-reserved-identifier, readability-inconsistent-declaration-parameter-name)
