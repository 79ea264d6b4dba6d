// The planner's side of vendor_fallback.h.
#pragma once

#include <string>
#include <vector>

#include "runtime/dispatch/plan.h"

namespace rote::detail {

/// Collects this thread's fallback reports during the kernel selection for one plan.
class FallbackCollector {
 public:
  explicit FallbackCollector(const Op& op);
  ~FallbackCollector();
  FallbackCollector(const FallbackCollector&) = delete;
  FallbackCollector& operator=(const FallbackCollector&) = delete;

  /// If `kernel` already threw a VendorError for these inputs, reports it again and returns true.
  bool report_earlier_failure(const Kernel& kernel, Device device,
                              ArrayRef<const TensorSpec*> inputs);

  /// "library: reason" for each report.
  const std::vector<std::string>& get_causes() const { return causes_; }

  /// Makes `launch` count the reports at each call, and run the next kernel on a VendorError.
  Launch wrap_launch(Launch launch, const Kernel& kernel, Device device) const;

  struct Destination {
    const Op* op;
    std::vector<std::string>* causes;  ///< Null at run time, when a report is counted at once.
  };

 private:
  const Op& op_;
  std::vector<std::string> causes_;
  Destination outer_;
};

}  // namespace rote::detail
