// The real cuBLASLt populates the descriptors, which needs no GPU. This file validates them against
// the rules in cublasLt.h, and computes the GEMM that they describe.
#include <cublasLt.h>

#include "device_elements.h"

using namespace cuda_emulator;

struct cublasLtContext {
  int device;
};

namespace {

constexpr std::size_t kWorkspaceBytes = 1000;
constexpr int kAlgorithmCount = 3;

template <class T, class Getter, class Descriptor, class Attribute>
T get_attribute(Getter getter, Descriptor descriptor, Attribute attribute) {
  T value;
  std::size_t written = 0;
  require(getter(descriptor, attribute, &value, sizeof value, &written) == CUBLAS_STATUS_SUCCESS,
          "cuBLASLt rejects a descriptor");
  return value;
}

struct Layout {
  explicit Layout(cublasLtMatrixLayout_t layout)
      : type(get_attribute<cudaDataType_t>(cublasLtMatrixLayoutGetAttribute, layout,
                                           CUBLASLT_MATRIX_LAYOUT_TYPE)),
        rows(get_attribute<std::int64_t>(cublasLtMatrixLayoutGetAttribute, layout,
                                         CUBLASLT_MATRIX_LAYOUT_ROWS)),
        cols(get_attribute<std::int64_t>(cublasLtMatrixLayoutGetAttribute, layout,
                                         CUBLASLT_MATRIX_LAYOUT_COLS)),
        col_stride(get_attribute<std::int64_t>(cublasLtMatrixLayoutGetAttribute, layout,
                                               CUBLASLT_MATRIX_LAYOUT_LD)),
        batch(get_attribute<std::int32_t>(cublasLtMatrixLayoutGetAttribute, layout,
                                          CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT)),
        batch_stride(get_attribute<std::int64_t>(cublasLtMatrixLayoutGetAttribute, layout,
                                                 CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET)) {
    require(get_attribute<cublasLtOrder_t>(cublasLtMatrixLayoutGetAttribute, layout,
                                           CUBLASLT_MATRIX_LAYOUT_ORDER) == CUBLASLT_ORDER_COL,
            "the matrix order must be CUBLASLT_ORDER_COL");
    require(rows > 0 && cols > 0 && rows <= INT32_MAX && cols <= INT32_MAX,
            "matrix rows and cols must be in [1, INT32_MAX]");
    require(batch <= 65535, "a batch count exceeds 65535, the limit of a grid dimension");
    require(col_stride >= rows, "the leading dimension must be at least the row count");
  }

  Layout apply_operation(cublasOperation_t operation) const {
    Layout result = *this;
    if (operation == CUBLAS_OP_N) return result;
    std::swap(result.rows, result.cols);
    std::swap(result.row_stride, result.col_stride);
    return result;
  }
  std::int64_t get_offset(std::int64_t batch_index, std::int64_t row, std::int64_t col) const {
    return batch_index * batch_stride + row * row_stride + col * col_stride;
  }

  cudaDataType_t type;
  std::int64_t rows, cols, col_stride, batch, batch_stride, row_stride = 1;
};

struct Problem {
  Problem(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t a_layout,
          cublasLtMatrixLayout_t b_layout, cublasLtMatrixLayout_t c_layout)
      : a(Layout(a_layout).apply_operation(get_attribute<cublasOperation_t>(
            cublasLtMatmulDescGetAttribute, operation, CUBLASLT_MATMUL_DESC_TRANSA))),
        b(Layout(b_layout).apply_operation(get_attribute<cublasOperation_t>(
            cublasLtMatmulDescGetAttribute, operation, CUBLASLT_MATMUL_DESC_TRANSB))),
        c(c_layout),
        compute(get_attribute<cublasComputeType_t>(cublasLtMatmulDescGetAttribute, operation,
                                                   CUBLASLT_MATMUL_DESC_COMPUTE_TYPE)),
        bias(get_attribute<void*>(cublasLtMatmulDescGetAttribute, operation,
                                  CUBLASLT_MATMUL_DESC_BIAS_POINTER)) {
    const auto scale = get_attribute<cudaDataType_t>(cublasLtMatmulDescGetAttribute, operation,
                                                     CUBLASLT_MATMUL_DESC_SCALE_TYPE);
    const auto epilogue = get_attribute<cublasLtEpilogue_t>(
        cublasLtMatmulDescGetAttribute, operation, CUBLASLT_MATMUL_DESC_EPILOGUE);
    require(handle->device == current_device(), "a cuBLASLt handle is used on another device");
    require(a.rows == c.rows && b.cols == c.cols && a.cols == b.rows && a.batch == c.batch &&
                b.batch == c.batch,
            "the shapes or batch counts of A, B and C are incompatible");
    require(c.batch == 1 || c.batch_stride >= c.col_stride * c.cols,
            "the batch stride of C makes its matrices overlap");
    const bool has_valid_types =
        c.type == CUDA_R_64F
            ? compute == CUBLAS_COMPUTE_64F && scale == CUDA_R_64F
            : scale == CUDA_R_32F &&
                  (compute == CUBLAS_COMPUTE_32F ||
                   (compute == CUBLAS_COMPUTE_32F_FAST_TF32 && c.type == CUDA_R_32F));
    const bool widens = c.type == CUDA_R_32F && compute == CUBLAS_COMPUTE_32F &&
                        (a.type == CUDA_R_16F || a.type == CUDA_R_16BF);
    require(a.type == b.type && (a.type == c.type || widens) && has_valid_types,
            "unsupported combination of data, compute and scale types");
    require(epilogue == (bias != nullptr ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT),
            "the epilogue must be BIAS exactly when the bias pointer is set");
    require(is_aligned(bias, 16), "the bias must be 16-byte aligned");
  }

  Layout a, b, c;
  cublasComputeType_t compute;
  void* bias;
};

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  return run_guarded(CUBLAS_STATUS_NOT_INITIALIZED, [&] {
    *handle = new cublasLtContext{current_device()};
    ++machine().live_objects;
  });
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  return run_guarded(CUBLAS_STATUS_NOT_INITIALIZED, [&] {
    delete handle;
    --machine().live_objects;
  });
}

// The returned algorithms require the full alignment that `preference` declares.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t preference, int requested,
                                              cublasLtMatmulHeuristicResult_t* results,
                                              int* found) {
  return run_guarded(CUBLAS_STATUS_INVALID_VALUE, [&] {
    const Problem problem(handle, operation, a, b, c);
    ++machine().heuristic_queries;
    if (machine().cublas_rejects_arguments) return CUBLAS_STATUS_INVALID_VALUE;
    *found = machine().vendors_decline ? 0 : std::min(requested, kAlgorithmCount);
    *results = {};
    std::uint64_t* alignment = results->algo.data;
    for (const auto attribute :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
      *alignment++ =
          get_attribute<std::uint32_t>(cublasLtMatmulPreferenceGetAttribute, preference, attribute);
    const auto schemes =
        get_attribute<std::uint32_t>(cublasLtMatmulPreferenceGetAttribute, preference,
                                     CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK);
    require(schemes == CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE || problem.c.type == CUDA_R_32F ||
                problem.c.type == CUDA_R_64F,
            "the reduction scheme mask allows partial sums in 16 bits");
    const auto max_workspace_bytes = get_attribute<std::uint64_t>(
        cublasLtMatmulPreferenceGetAttribute, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
    results->workspaceSize = results->algo.data[4] =
        problem.a.cols > 16 && max_workspace_bytes >= kWorkspaceBytes ? kWorkspaceBytes : 0;
    for (int index = 1; index < *found; ++index) {
      results[index] = results[0];
      results[index].algo.data[5] = index;
    }
    return *found > 0 ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              std::size_t workspace_bytes, cudaStream_t stream) {
  return run_guarded(CUBLAS_STATUS_INVALID_VALUE, [&] {
    const Problem p(handle, operation, a_layout, b_layout, c_layout);
    require(c == d && c_layout == d_layout, "the emulator requires C and D to be the same matrix");
    require(is_aligned(a, algorithm->data[0]) && is_aligned(b, algorithm->data[1]) &&
                is_aligned(c, algorithm->data[2]) && is_aligned(d, algorithm->data[3]),
            "a matrix is less aligned than the algorithm requires");
    require(workspace_bytes >= algorithm->data[4] && is_aligned(workspace, 256),
            "the workspace is too small or not aligned");
    const auto scale = [&](const void* factor) {
      return p.c.type == CUDA_R_64F ? *static_cast<const double*>(factor)
                                    : *static_cast<const float*>(factor);
    };
    if (take_vendor_failure()) return CUBLAS_STATUS_NOT_SUPPORTED;
    std::string name = p.bias != nullptr ? "cublasLtMatmul with bias" : "cublasLtMatmul";
    if (algorithm->data[5] > 0) name += ", algorithm " + std::to_string(algorithm->data[5]);
    if (skip_in_dry_run(name, stream)) return CUBLAS_STATUS_SUCCESS;
    enqueue(stream, [=, alpha_value = scale(alpha), beta_value = scale(beta)](CUstream on) {
      Work work(name, on);
      if (workspace_bytes > 0) work.access(workspace, workspace_bytes, true);
      const auto operand = [&](const void* data, std::int64_t offset) {
        const double value = DeviceElements{work, const_cast<void*>(data), p.a.type}.read(offset);
        return p.compute == CUBLAS_COMPUTE_32F_FAST_TF32 ? as_tf32(value) : value;
      };
      const DeviceElements out = {work, d, p.c.type};
      for (std::int64_t i = 0; i < p.c.batch * p.c.cols * p.c.rows; ++i) {
        const std::int64_t row = i % p.c.rows, col = i / p.c.rows % p.c.cols,
                           batch_index = i / p.c.rows / p.c.cols;
        double total = 0;
        for (std::int64_t k = 0; k < p.a.cols; ++k)
          total += operand(a, p.a.get_offset(batch_index, row, k)) *
                   operand(b, p.b.get_offset(batch_index, k, col));
        total *= alpha_value;
        if (beta_value != 0) total += beta_value * out.read(p.c.get_offset(batch_index, row, col));
        if (p.bias != nullptr) total += DeviceElements{work, p.bias, p.c.type}.read(row);
        out.write(p.c.get_offset(batch_index, row, col), total);
      }
    });
    return CUBLAS_STATUS_SUCCESS;
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
