// `load` and `save`, and what the formats share.
#include "train/io/formats.h"

#include <unordered_set>

#include "train/io/safetensors.h"

namespace rote {
namespace io {
namespace {

// Suffixes that name the components of a sparse tensor.
constexpr std::string_view kRows = ".rote_sparse.row_indices";
constexpr std::string_view kColumns = ".rote_sparse.col_indices";
constexpr std::string_view kValues = ".rote_sparse.values";
constexpr std::string_view kSizes = ".rote_sparse.sizes";
constexpr std::string_view kRowOffsets = ".rote_sparse.crow_indices";

bool is_sparse_component(std::string_view name) {
  return std::ranges::any_of(std::array{kRows, kColumns, kValues, kSizes, kRowOffsets},
                             [&](std::string_view suffix) { return name.ends_with(suffix); });
}

Tensor assemble_sparse_tensor(const NamedTensors& components, const std::string& name) {
  const auto get_component = [&](std::string_view suffix) {
    if (!components.contains(name + std::string(suffix)))
      fail("the sparse tensor '{}' lacks its component '{}'", name, suffix);
    return components.at(name + std::string(suffix));
  };
  const Tensor extents = get_component(kSizes).to(kInt64).contiguous();
  const IntArrayRef sizes(extents.transient_data_ptr<int64_t>(), extents.numel());
  return components.contains(name + std::string(kRows))
             ? row_sparse_tensor(get_component(kRows), get_component(kValues), sizes)
             : sparse_csr_tensor(get_component(kRowOffsets), get_component(kColumns),
                                 get_component(kValues), sizes);
}

}  // namespace

NamedTensors split_sparse_tensors(const NamedTensors& tensors) {
  NamedTensors dense;
  for (const auto& [name, input] : tensors) {
    if (!input.defined()) fail("tensor '{}' is undefined", name);
    if (!input.is_sparse()) {
      dense.emplace_back(name, input);
      continue;
    }
    const Tensor sparse = input.detach();
    const bool is_csr = sparse.storage_type() == StorageType::Csr;
    dense.add(name, {{std::string(kValues), sparse.values()},
                     {std::string(kSizes), tensor(sparse.sizes())}});
    if (is_csr)
      dense.add(name, {{std::string(kRowOffsets), sparse.crow_indices()},
                       {std::string(kColumns), sparse.col_indices()}});
    else dense.emplace_back(name + std::string(kRows), sparse.row_indices());
  }
  std::unordered_set<std::string_view> names;
  for (const auto& [name, tensor] : dense) {
    if (!names.insert(name).second) fail("two tensors are named '{}'", name);
  }
  return dense;
}

TensorScan join_sparse_tensors(TensorScan scan) {
  return [scan = std::move(scan)](const TensorVisitor& visit) {
    NamedTensors components;
    scan([&](const std::string& name, const TensorRead& read) {
      if (is_sparse_component(name)) components.emplace_back(name, read());
      else visit(name, read);
    });
    for (const auto& [component_name, component] : components) {
      if (!component_name.ends_with(kValues)) continue;
      const std::string name = component_name.substr(0, component_name.size() - kValues.size());
      visit(name, [&] { return assemble_sparse_tensor(components, name); });
    }
  };
}

std::string get_extension(const std::filesystem::path& path) {
  std::string extension = path.extension();
  std::ranges::transform(extension, extension.begin(),
                         [](unsigned char c) { return std::tolower(c); });
  return extension;
}

// Checkpoint writes safetensors under any file name.
void scan_tensor_file(const InputFile& file, const std::filesystem::path& path,
                      const TensorVisitor& visit) {
  const std::string extension = get_extension(path);
  if (extension == ".safetensors" || is_safetensors(file)) return scan_safetensors(file, visit);
  if (extension == ".npy") return visit(path.stem(), [&] { return read_npy(file); });
  if (extension == ".npz") return scan_npz(file, visit);
  if (extension == ".pt" || extension == ".pth" || extension == ".bin" || extension == ".ckpt")
    return scan_torch(file, path.stem(), visit);
  fail("the file name must end in .safetensors, .index.json, .npy, .npz, .pt, .pth, .bin or .ckpt");
}

void open_tensor_file(const std::string& path,
                      const std::function<void(const TensorScan&)>& action) {
  const auto run_action = [&](const TensorScan& scan) { action(join_sparse_tensors(scan)); };
  const InputFile file(path);
  if (get_extension(path) == ".json" && !is_safetensors(file)) open_shards(path, run_action);
  else run_action([&](const TensorVisitor& visit) { scan_tensor_file(file, path, visit); });
}

}  // namespace io

NamedTensors load(const std::string& path) {
  NamedTensors tensors;
  io::with_path_context("load", path, [&] {
    io::open_tensor_file(path, [&](const io::TensorScan& scan) {
      tensors.clear();
      scan([&](const std::string& name, const io::TensorRead& read) {
        tensors.emplace_back(name, read());
      });
    });
  });
  return tensors;
}

void save(const NamedTensors& tensors, const std::string& path, const SaveOptions& options) {
  io::with_path_context("save", path, [&] {
    const NamedTensors dense = io::split_sparse_tensors(tensors);
    if (path.ends_with(".index.json")) return io::write_shards(dense, path, options.shard_bytes);
    const std::string extension = io::get_extension(path);
    io::AtomicFileWriter file(path);
    if (extension == ".safetensors") io::write_safetensors(dense, file);
    else if (extension == ".npz") io::write_npz(dense, file, options.compress);
    else if (extension != ".npy")
      fail(
          "the file name must end in .safetensors, which PyTorch reads too, .index.json, .npy or "
          ".npz");
    else if (dense.size() == 1) io::write_npy(dense[0].second, file);
    else fail("a .npy file holds one dense tensor; use .npz");
    file.commit();
  });
}

}  // namespace rote
