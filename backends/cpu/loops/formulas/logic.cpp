#include "backends/cpu/simd/targets.h"
#define HWY_TARGET_INCLUDE "backends/cpu/loops/formulas/logic.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/loops/formula_loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rote::cpu::HWY_NAMESPACE {
namespace {

void attach_kernels() { ROTE_LOGIC_FORMULAS(ROTE_ATTACH_FORMULA) }

}  // namespace
}  // namespace rote::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
ROTE_ATTACH_KERNELS
#endif
