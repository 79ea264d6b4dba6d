#include "train/io/safetensors.h"

#include <map>

#include "train/io/elements.h"
#include "train/io/json.h"

namespace rote::io {
namespace {

Dims parse_integers(const Json& list) {
  if (!list.is_array() || !std::ranges::all_of(list, &Json::is_number_unsigned))
    fail("expected a list of non-negative integers in the header, got {}",
         list.dump().substr(0, 80));
  return IntArrayRef(list.get<std::vector<int64_t>>());
}

struct SafetensorsEntry {
  std::string name;
  const ElementType* type;
  Dims sizes;
  std::uint64_t file_offset;

  Tensor read(const InputFile& file) const {
    return with_path_context("read", name, [&] {
      InputStream stream = file.open_stream(file_offset);
      return view_elements(read_elements(stream, *type, TensorSpec(kBool, kCPU, sizes).numel()),
                           *type, sizes, dense_strides(sizes));
    });
  }
};

// Returns the entries in file order, having checked that they fill the file exactly.
std::vector<SafetensorsEntry> read_header(const InputFile& file) {
  InputStream stream = file.open_stream();
  Json header = read_json_object(stream, stream.read_number<std::uint64_t>());
  const std::uint64_t data_bytes = stream.remaining_bytes();
  header.erase("__metadata__");
  std::multimap<std::pair<int64_t, int64_t>, Json::const_iterator> by_offsets;
  for (auto entry = header.cbegin(); entry != header.cend(); ++entry) {
    const Dims offsets = parse_integers(entry->at("data_offsets"));
    if (offsets.size() != 2 || offsets[0] < 0 || offsets[1] < 0)
      fail("tensor '{}': data_offsets must be two non-negative integers, got {}", entry.key(),
           IntArrayRef(offsets));
    by_offsets.emplace(std::pair(offsets[0], offsets[1]), entry);
  }
  std::vector<SafetensorsEntry> entries;
  int64_t end = 0;
  for (const auto& [offsets, entry] : by_offsets) {
    const std::string type_name = entry->at("dtype");
    const ElementType* type = with_path_context("read", entry.key(), [&] {
      return &get_element_type(&ElementType::safetensors, type_name);
    });
    const TensorSpec spec(type->stored, kCPU, parse_integers(entry->at("shape")));
    if (offsets.first != std::exchange(end, offsets.second) ||
        static_cast<std::size_t>(offsets.second - offsets.first) != spec.numel() * type->get_size())
      fail(
          "tensor '{}', of {} and shape {}, does not fill bytes {} to {}, or does not start where "
          "the previous tensor ends",
          entry.key(), type_name, spec.sizes(), offsets.first, offsets.second);
    entries.emplace_back(entry.key(), type, spec.sizes(), file.size() - data_bytes + offsets.first);
  }
  require_bytes(end, data_bytes);
  if (std::cmp_less(end, data_bytes))
    fail("the file has {} bytes that belong to no tensor", data_bytes - end);
  return entries;
}

}  // namespace

bool is_safetensors(const InputFile& file) {
  InputStream stream = file.open_stream();
  return file.size() > 8 && stream.read_number<std::uint64_t>() <= file.size() - 8 &&
         stream.read_number<char>() == '{';
}

void scan_safetensors(const InputFile& file, const TensorVisitor& visit) {
  for (const SafetensorsEntry& entry : read_header(file))
    visit(entry.name, [&] { return entry.read(file); });
}

// The widest elements go first, so that each tensor is aligned.
void write_safetensors(const NamedTensors& tensors, OutputFile& file) {
  NamedTensors ordered = tensors;
  std::ranges::stable_sort(ordered, std::greater(),
                           [](const auto& entry) { return entry.second.element_size(); });
  Json header = {{"__metadata__", {{"format", "pt"}}}};
  std::size_t end = 0;
  for (const auto& [name, tensor] : ordered) {
    if (header.contains(name)) fail("a tensor cannot be named '{}'", name);
    header[name] = {{"dtype", get_element_type(tensor.dtype()).safetensors},
                    {"shape", tensor.sizes().vec()},
                    {"data_offsets", {end, end + tensor.nbytes()}}};
    end += tensor.nbytes();
  }
  std::string text = header.dump();
  text.resize((text.size() + 8 + 63) / 64 * 64 - 8, ' ');
  check_json_size(text.size());
  file.write(as_raw_bytes<std::uint64_t>(text.size()) + text);
  for (const auto& [name, tensor] : ordered) file.write(as_raw_bytes(to_contiguous_cpu(tensor)));
}

}  // namespace rote::io
