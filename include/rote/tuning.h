// Tuning of the serial-or-parallel decision in Rote's CPU kernels. Never affects results.
#pragma once

#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "rote/dtype.h"

#pragma GCC visibility push(default)
namespace rote {

enum class Parallelism : std::uint8_t {
  Auto,  ///< Decided by each kernel's cost.
  Never,
  Always,  ///< For 2,048 or more units of work.
};

/// Applies to the kernels that compute in `dtype`, or to all kernels if `dtype` is empty.
void set_parallelism(Parallelism choice, std::optional<Dtype> dtype = {});

/// While measurement is off, a kernel with no known cost uses a built-in default.
void set_cost_measuring(bool on);

struct KernelCost {
  std::string kernel;
  Dtype dtype;
  double nanoseconds_per_unit;

  friend bool operator==(const KernelCost&, const KernelCost&) = default;
};

/// Returns all measured or loaded costs, sorted by kernel name.
std::vector<KernelCost> kernel_costs();
/// Prints a table, which is also the format of the files.
std::ostream& operator<<(std::ostream& out, const std::vector<KernelCost>& costs);
void save_kernel_costs(const std::string& path);
/// Kernels listed in the file are not measured again. An invalid file has no effect.
void load_kernel_costs(const std::string& path);

}  // namespace rote
#pragma GCC visibility pop
