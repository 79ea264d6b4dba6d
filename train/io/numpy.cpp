// A .npy file is a magic string, a version, a Python dictionary as text, and then the elements. A
// .npz file is a zip archive of such.
#include <charconv>

#include "train/io/elements.h"
#include "train/io/formats.h"
#include "train/io/zip.h"

namespace rote::io {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

// Returns the text of `header` after `key` and its colon.
std::string_view find_header_value(std::string_view header, std::string_view key) {
  const std::size_t start =
      header.find_first_not_of(" :'\"", std::min(header.find(key), header.size()) + key.size());
  if (start == std::string_view::npos) fail("the header has no '{}'", key);
  return header.substr(start);
}

Dims parse_shape(std::string_view header) {
  std::string_view rest = find_header_value(header, "shape");
  if (!rest.starts_with('(')) fail("the header's shape is not a tuple");
  Dims sizes;
  for (rest.remove_prefix(1); !rest.starts_with(')');) {
    const auto [end, error] = std::from_chars(rest.begin(), rest.end(), sizes.push_back(0));
    if (error != std::errc() || sizes.size() > kMaxRank)
      fail("the header's shape is not a tuple of at most {} sizes", kMaxRank);
    rest.remove_prefix(std::min(rest.size(), rest.find_first_not_of("L, ", end - rest.begin())));
  }
  return sizes;
}

std::string make_header(const Tensor& tensor) {
  const std::string_view type = get_element_type(tensor.dtype()).numpy;
  if (type.empty()) fail("NumPy has no {}; convert it, or use .safetensors", tensor.dtype());
  std::string text =
      formatted("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                tensor.element_size() == 1 ? '|' : '<', type,
                joined(tensor.sizes(), [](int64_t size) { return std::to_string(size); }),
                tensor.dim() == 1 ? "," : "");
  text.resize((text.size() + 11 + 63) / 64 * 64 - 11, ' ');
  return formatted("{}\x01{}{}{}\n", kMagic, '\0',
                   as_raw_bytes(static_cast<std::uint16_t>(text.size() + 1)), text);
}

std::string read_header(InputStream& stream) {
  if (stream.remaining_bytes() < kMagic.size() || stream.read_string(kMagic.size()) != kMagic)
    fail("the .npy magic string is missing");
  const bool is_first_version = stream.read_string(2)[0] == 1;
  return stream.read_string(is_first_version ? stream.read_number<std::uint16_t>()
                                             : stream.read_number<std::uint32_t>());
}

// The descriptor of a structured type is a list, of which this returns the start.
std::string_view parse_descriptor(std::string_view header) {
  const std::string_view rest = find_header_value(header, "descr");
  return rest.substr(0, rest.find_first_of("'\""));
}

Tensor read_array(InputStream& stream, std::string_view header) {
  return read_numpy_array(stream, parse_descriptor(header), parse_shape(header),
                          find_header_value(header, "fortran_order").starts_with("True"));
}

}  // namespace

bool is_numeric_descriptor(std::string_view descriptor) {
  return descriptor.find_first_of("[OSUVMm") == std::string_view::npos;
}

Tensor read_numpy_array(InputStream& stream, std::string_view descriptor, const Dims& sizes,
                        bool is_column_major) {
  const ElementType& type = get_element_type(
      &ElementType::numpy,
      descriptor.substr(std::min(descriptor.size(), descriptor.find_first_not_of("<>|="))));
  const Tensor values = read_elements(stream, type, TensorSpec(kBool, kCPU, sizes).numel(),
                                      descriptor.starts_with('>'));
  Dims fastest_first(sizes.size());
  for (std::size_t axis = 0; axis < sizes.size(); ++axis)
    fastest_first[axis] = static_cast<int64_t>(axis);
  return view_elements(values, type, sizes,
                       is_column_major ? dense_strides(sizes, fastest_first) : dense_strides(sizes))
      .contiguous();
}

Tensor read_npy(const InputFile& file) {
  InputStream stream = file.open_stream();
  return read_array(stream, read_header(stream));
}

void write_npy(const Tensor& tensor, OutputFile& file) {
  file.write(make_header(tensor));
  file.write(as_raw_bytes(to_contiguous_cpu(tensor)));
}

void scan_npz(const InputFile& file, const TensorVisitor& visit) {
  const ZipReader archive(file);
  bool has_tensor = false;
  for (const std::string& name : archive.names()) {
    if (!name.ends_with(".npy") || name.starts_with("__MACOSX/")) continue;
    Tensor array;  // Read in advance, because its checksum follows it.
    with_path_context("read", name, [&] {
      archive.read(name, [&](InputStream& stream) {
        if (const std::string header = read_header(stream);
            is_numeric_descriptor(parse_descriptor(header)))
          array = read_array(stream, header);
      });
    });
    if (!array.defined()) continue;
    has_tensor = true;
    visit(name.substr(0, name.size() - 4), [&] { return array; });
  }
  if (!has_tensor && !archive.names().empty()) fail("the archive has no numeric .npy file");
}

void write_npz(const NamedTensors& tensors, OutputFile& file, bool compress) {
  write_zip(file, tensors.size(), compress, [&](std::size_t i) {
    const auto& [name, tensor] = tensors[i];
    return std::pair(name + ".npy",
                     make_header(tensor).append(as_raw_bytes(to_contiguous_cpu(tensor))));
  });
}

}  // namespace rote::io
