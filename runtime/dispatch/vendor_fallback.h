// How a kernel that calls a vendor library falls back to another algorithm or kernel. Profiles
// list each such call with its op, the library and the reason.
#pragma once

#include <string>
#include <string_view>

#include "rote/error.h"

/// Use `report_vendor_fallback`. This is its name in librote's private exports.
extern "C" [[gnu::visibility("default")]] void rote_report_vendor_fallback(std::string_view library,
                                                                           std::string_view reason);

namespace rote {

/// Reports that `library` declined or failed, when the kernel itself recovers: with another
/// algorithm, or by returning an empty launch. A report from `prepare` counts for each call of the
/// resulting plan, and a report from a launch counts once. Do not report a deliberate choice.
inline void report_vendor_fallback(std::string_view library, std::string_view reason) {
  rote_report_vendor_fallback(library, reason);
}

/// Thrown by a launch on a GPU, this runs the op's next kernel instead, and the thread's later
/// calls with the same input sizes go straight to that kernel. The launch must not have changed an
/// input, or an output that it adds to.
class VendorError : public Error {
 public:
  VendorError(std::string_view library, std::string_view reason)
      : Error(std::string(library) + " failed: " + std::string(reason)),
        library(library),
        reason(reason) {}

  std::string library;
  std::string reason;
};

}  // namespace rote
