#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace rote::detail {

/// Counts a call that densified its sparse operands. Logs the first one for each op and signature.
void count_fallback(std::string op, std::string signature);

/// A profile lists vendor fallbacks with the sparse ones. Their `signature` is "library: reason",
/// and no sparse signature has a colon.
std::string format_vendor_cause(std::string_view library, std::string_view reason);

struct VendorCause {
  std::string library;
  std::string reason;
};
/// Empty for a sparse fallback.
std::optional<VendorCause> parse_vendor_cause(std::string_view signature);

/// Counts, in every profile, a call for which a vendor library declined or failed.
void count_vendor_fallback(std::string_view op, std::string_view cause);

}  // namespace rote::detail
