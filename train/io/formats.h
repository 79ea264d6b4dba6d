// The formats behind `load` and `save`. Their errors do not name the file.
#pragma once

#include "base/file.h"
#include "rote/files.h"

namespace rote::io {

/// Reads one tensor into memory that it owns. Valid once, during the visit that it is passed to.
using TensorRead = std::function<Tensor()>;
using TensorVisitor = std::function<void(const std::string& name, const TensorRead& read)>;
/// Visits each tensor of a file, and keeps none that a later one does not need.
using TensorScan = std::function<void(const TensorVisitor&)>;

/// Calls `action` with a scan of a file of any format, which it may run repeatedly. If a concurrent
/// save removes the file's shards, `action` is called again.
void open_tensor_file(const std::string& path,
                      const std::function<void(const TensorScan&)>& action);

/// Replaces each sparse tensor with its named dense components.
NamedTensors split_sparse_tensors(const NamedTensors& tensors);
/// The inverse of `split_sparse_tensors`. The sparse tensors are visited last.
TensorScan join_sparse_tensors(TensorScan scan);

/// Writers convert one tensor at a time with this, to access its bytes.
inline Tensor to_contiguous_cpu(const Tensor& tensor) { return tensor.detach().cpu().contiguous(); }

/// Returns the extension in lower case, with its dot.
std::string get_extension(const std::filesystem::path& path);

/// For any format except a shard index. `path` selects the format.
void scan_tensor_file(const InputFile& file, const std::filesystem::path& path,
                      const TensorVisitor& visit);

void open_shards(const std::string& index_path,
                 const std::function<void(const TensorScan&)>& action);
void write_shards(const NamedTensors& tensors, const std::string& index_path, int64_t shard_bytes);

/// `descriptor` is a NumPy type string, such as "<f4".
bool is_numeric_descriptor(std::string_view descriptor);
Tensor read_numpy_array(InputStream& stream, std::string_view descriptor, const Dims& sizes,
                        bool is_column_major = false);
Tensor read_npy(const InputFile& file);
void write_npy(const Tensor& tensor, OutputFile& file);
void scan_npz(const InputFile& file, const TensorVisitor& visit);
void write_npz(const NamedTensors& tensors, OutputFile& file, bool compress);

/// `root_name` names the tensor of a file that holds nothing else.
void scan_torch(const InputFile& file, const std::string& root_name, const TensorVisitor& visit);

}  // namespace rote::io
