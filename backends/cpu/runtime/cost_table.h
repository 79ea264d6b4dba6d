// The registry of kernel costs, and the related settings.
#pragma once

#include "rote/extend/parallel.h"
#include "rote/tuning.h"

namespace rote {

class CostTable {
 public:
  /// A cost is no longer sampled after this many runs.
  static constexpr int kLastTimedRun = 1 << 14;

  static Parallelism parallelism(Dtype dtype);
  static bool measures();
  /// Registers `cost` on its first use, and applies any value that was loaded for it.
  static void register_cost(Cost& cost);
  static std::vector<KernelCost> get_known_costs();
  static void assign(const std::vector<KernelCost>& costs);

 private:
  static void freeze_cost(Cost& cost, double nanoseconds);
};

}  // namespace rote
