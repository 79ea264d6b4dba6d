// Shows the device headers to the host compiler's warnings and to the linters.
#include "stand_in/host_intrinsics.h"
// After the intrinsics.
#include "backends/cuda/device/adam.h"
#include "backends/cuda/device/cross_entropy.h"
#include "backends/cuda/device/fill.h"
#include "backends/cuda/device/indexing.h"
#include "backends/cuda/device/map.h"
#include "backends/cuda/device/normalization.h"
#include "backends/cuda/device/reduce.h"
#include "backends/cuda/device/softmax.h"
#include "backends/cuda/device/windows.h"
