// What torch.save, torch.jit.save and LibTorch's torch::save write: a pickle whose tensors refer to
// storages. Those are entries of a zip archive, or in the older format follow the pickles.
#include <bit>
#include <functional>
#include <map>

#include "train/io/elements.h"
#include "train/io/formats.h"
#include "train/io/pickle.h"
#include "train/io/torch_layouts.h"
#include "train/io/zip.h"

namespace rote::io {
namespace {

using Kind = Pickled::Kind;

// A persistent id: ("storage", class, key, device, size), and in the older format a sixth item that
// is None or describes a view of that storage as (key, offset, size).
struct StorageId {
  explicit StorageId(const Pickled& reference) : id(reference.item(0, Kind::Sequence)) {}

  std::string_view get_key() const { return id.item(2, Kind::Text).text; }
  int64_t get_size() const { return id.item(4, Kind::Integer).integer; }

  const ElementType& get_type() const {
    const std::string_view name = id.item(1, Kind::Global).text;
    return name == "UntypedStorage" ? get_element_type(kUInt8)
                                    : get_element_type(&ElementType::torch, name);
  }

  int64_t get_view_offset() const {
    const bool is_view = id.items.size() > 5 && id.items[5]->kind == Kind::Sequence;
    return is_view ? id.items[5]->item(1, Kind::Integer).integer : 0;
  }

  /// Reads the whole storage as elements of `type`.
  Tensor read(InputStream& stream, const ElementType& type, bool is_big_endian = false) const {
    const auto size_ratio = static_cast<int64_t>(type.get_size() / get_type().get_size());
    return read_elements(stream, type, get_size() / std::max<int64_t>(size_ratio, 1),
                         is_big_endian);
  }

  const Pickled& id;
};

using StorageReader = std::function<Tensor(const StorageId&, const ElementType&)>;

Dims get_integers(const Pickled& list) {
  Dims values;
  while (values.size() < std::min<std::size_t>(list.items.size(), kMaxRank + 1))
    values.push_back(list.item(values.size(), Kind::Integer).integer);
  return values;
}

// Returns null if `dictionary` lacks `key`.
const Pickled* find_value(const Pickled& dictionary, std::string_view key) {
  for (std::size_t i = 0; i + 1 < dictionary.entries.size(); i += 2) {
    if (dictionary.entries[i]->text == key) return dictionary.entries[i + 1];
  }
  return nullptr;
}

// Protocol 2 pickles bytes as a call that encodes UTF-8 text in Latin-1.
std::string get_bytes(const Pickled& object) {
  if (object.kind != Kind::Call) return std::string(object.text);
  std::string bytes;
  for (Cursor text(object.item(1, Kind::Sequence).item(0, Kind::Text).text);
       !text.rest().empty();) {
    const auto first = text.number<unsigned char>();
    bytes += static_cast<char>(first < 0x80 ? first
                                            : first << 6 | (text.number<unsigned char>() & 0x3F));
  }
  return bytes;
}

Tensor read_number(const Pickled& object) {
  switch (object.kind) {
    case Kind::Boolean: return tensor(object.integer != 0);
    case Kind::Integer: return tensor(object.integer);
    case Kind::Float: return tensor(std::bit_cast<double>(object.integer), kFloat64);
    default: fail("the pickle has another object instead of a number");
  }
}

bool is_dense_rebuild(std::string_view callee) {
  return callee == "_rebuild_tensor" || callee.starts_with("_rebuild_tensor_v");
}

// Finds the tensors in nested dictionaries, lists and objects, and joins their keys with dots.
class TensorFinder {
 public:
  TensorFinder(std::size_t pickle_bytes, StorageReader read_storage)
      : budget_(256 * pickle_bytes + (1 << 20)), read_storage_(std::move(read_storage)) {}

  /// An object without a key gets the empty name.
  void scan(const Pickled& root, const TensorVisitor& visit_tensor) && {
    visit(root, "", Numbers::Keep);
    storages_.clear();  // Each storage now lives until its last tensor has been visited.
    for (auto& [name, pending_read] : tensors_) {
      const TensorRead read = std::exchange(pending_read, {});
      visit_tensor(name, [&] { return with_path_context("read", name, read); });
    }
  }

 private:
  static constexpr std::size_t kMaxDepth = 200;

  // Numbers in containers are data. Those in an object, such as a module's `training`, are not part
  // of any state dict.
  enum class Numbers : bool { Skip, Keep };

  static std::string append_key(const std::string& name, const std::string& key) {
    return name.empty() ? key : name + "." + key;
  }

  // A key that is neither text nor a number is represented by `index`, its position.
  static std::string format_key(const Pickled& key, std::size_t index) {
    switch (key.kind) {
      case Kind::Text: return std::string(key.text);
      case Kind::Boolean: return key.integer != 0 ? "True" : "False";
      case Kind::Integer: return std::to_string(key.integer);
      case Kind::Float: return formatted("{}", std::bit_cast<double>(key.integer));
      default: return std::to_string(index);
    }
  }

  void visit(const Pickled& object, const std::string& name, Numbers numbers) {
    if (std::ranges::contains(path_, &object)) return;
    if (path_.size() > kMaxDepth || budget_ < name.size() + 64)
      fail("the pickled objects are nested more than {} deep, or have too many repeated references",
           kMaxDepth);
    budget_ -= name.size() + 64;
    path_.push_back(&object);
    if (numbers == Numbers::Keep) add_number(object, name);
    if (numbers == Numbers::Keep) add_numpy_array(object, name);
    if (object.kind == Kind::Call)
      visit_call(object.items[0]->text, *object.items[1], name, numbers);
    // The pickle of a namedtuple has its values in order, but not their field names.
    if (object.kind == Kind::Instance) visit_items(*object.items[1], name, numbers);
    if (object.kind == Kind::Sequence) visit_items(object, name, numbers);
    // The items of a list subclass or a deque follow the callee and its arguments.
    if (object.kind == Kind::Call || object.kind == Kind::Instance) {
      for (std::size_t i = 2; i < object.items.size(); ++i)
        visit(*object.items[i], append_key(name, std::to_string(i - 2)), numbers);
    }
    for (std::size_t i = 0; i + 1 < object.entries.size(); i += 2)
      visit_entry(format_key(*object.entries[i], i / 2), *object.entries[i + 1], name, numbers);
    if (object.state != nullptr) visit(*object.state, name, Numbers::Skip);
    path_.pop_back();
  }

  void visit_items(const Pickled& list, const std::string& name, Numbers numbers,
                   std::size_t first_index = 0) {
    for (std::size_t i = first_index; i < list.items.size(); ++i)
      visit(*list.items[i], append_key(name, std::to_string(i)), numbers);
  }

  // A pickled module keeps its members in dictionaries whose names state_dict keys omit.
  void visit_entry(const std::string& key, const Pickled& value, const std::string& name,
                   Numbers numbers) {
    const bool is_omitted = key == "_modules" || key == "_parameters" || key == "_buffers";
    visit(value, is_omitted ? name : append_key(name, key), numbers);
  }

  void visit_call(std::string_view callee, const Pickled& arguments, const std::string& name,
                  Numbers numbers) {
    if (arguments.items.empty()) return;
    if (callee == "_rebuild_meta_tensor_no_storage") return;
    if (const TensorRead read =
            with_path_context("read", name, [&] { return prepare_read(callee, arguments); })) {
      tensors_.emplace_back(name, read);
    } else if (callee.starts_with("_rebuild_from_type")) {
      visit_subclass(arguments, name);
    } else if (callee.starts_with("_rebuild_parameter") ||
               callee.starts_with("_rebuild_device_tensor")) {
      visit(*arguments.items[0], name, Numbers::Keep);
    } else if (callee.starts_with("_rebuild_") && callee != "_rebuild_nested_tensor") {
      fail("'{}' is of an unknown kind: PyTorch rebuilds it with {}", name, callee.substr(0, 80));
    } else if (callee == "OrderedDict") {
      // Python 2 passes the entries as a list of pairs.
      for (std::size_t i = 0; const Pickled* pair : arguments.item(0, Kind::Sequence).items) {
        if (pair->items.size() != 2) fail("an entry of the OrderedDict '{}' is not a pair", name);
        visit_entry(format_key(*pair->items[0], i++), *pair->items[1], name, numbers);
      }
    } else if (callee == "scalar" && numbers == Numbers::Keep && arguments.items.size() == 2) {
      add_numpy_values(*arguments.items[0], *arguments.items[1], {}, false, name);
    } else {
      // Most callees wrap their first argument.
      visit(*arguments.items[0], name, Numbers::Skip);
      visit_items(arguments, name, Numbers::Skip, 1);
    }
  }

  // The arguments are a rebuild function, the subclass, the function's arguments and the
  // attributes. A wrapper subclass has no storage: its data is in its attributes.
  void visit_subclass(const Pickled& arguments, const std::string& name) {
    const std::string_view callee = arguments.item(0, Kind::Global).text;
    if (callee.starts_with("_rebuild_from_type")) fail("'{}' has two tensor subclasses", name);
    if (callee == "_rebuild_wrapper_subclass") visit(*arguments.items.back(), name, Numbers::Skip);
    else visit_call(callee, arguments.item(2, Kind::Sequence), name, Numbers::Skip);
  }

  void add_number(const Pickled& object, const std::string& name) {
    if (object.kind == Kind::Boolean || object.kind == Kind::Integer || object.kind == Kind::Float)
      tensors_.emplace_back(name, [&object] { return read_number(object); });
  }

  // The state of an array is a version, the shape, the dtype, the memory order and the bytes.
  void add_numpy_array(const Pickled& object, const std::string& name) {
    if (object.kind != Kind::Call || object.items[0]->text != "_reconstruct" ||
        object.state == nullptr || object.state->items.size() != 5)
      return;
    const std::vector<Pickled*>& state = object.state->items;
    add_numpy_values(*state[2], *state[4], get_integers(*state[1]), state[3]->integer != 0, name);
  }

  // The state of the dtype `type` has the byte order.
  void add_numpy_values(const Pickled& type, const Pickled& data, const Dims& sizes,
                        bool is_column_major, const std::string& name) {
    if (type.kind != Kind::Call || type.state == nullptr) return;
    const std::string descriptor = formatted("{}{}", type.state->item(1, Kind::Text).text,
                                             type.item(1, Kind::Sequence).item(0, Kind::Text).text);
    if (!is_numeric_descriptor(descriptor)) return;
    tensors_.emplace_back(name, [descriptor = descriptor, sizes = sizes, is_column_major, &data] {
      const std::string bytes = get_bytes(data);
      InputStream stream(bytes.size(), [&](std::uint64_t offset, void* buffer, std::size_t count) {
        bytes.copy(static_cast<char*>(buffer), count, offset);
      });
      return read_numpy_array(stream, descriptor, sizes, is_column_major);
    });
  }

  // Returns an empty function unless `callee` rebuilds a tensor from storages.
  TensorRead prepare_read(std::string_view callee, const Pickled& arguments) {
    if (is_dense_rebuild(callee)) return prepare_dense_read(callee, arguments);
    if (callee == "_rebuild_qtensor") return prepare_quantized_read(callee, arguments);
    if (callee.starts_with("_rebuild_sparse")) return prepare_sparse_read(arguments);
    return {};
  }

  // The arguments are the storage, offset, sizes, strides, requires_grad and hooks, then in version
  // 3 the dtype, and last an optional dictionary of pending negation and conjugation.
  TensorRead prepare_dense_read(std::string_view callee, const Pickled& arguments) {
    const StorageId storage(arguments.item(0, Kind::Reference));
    const ElementType& type =
        callee == "_rebuild_tensor_v3"
            ? get_element_type(&ElementType::torch, arguments.item(6, Kind::Global).text)
            : storage.get_type();
    std::shared_ptr<Tensor>& values = storages_[{storage.get_key(), &type}];
    if (!values) values = std::make_shared<Tensor>();
    return [this, storage, values, &type, &arguments] {
      if (!values->defined()) *values = read_storage_(storage, type);
      int64_t offset = arguments.item(1, Kind::Integer).integer;
      if (__builtin_add_overflow(offset, storage.get_view_offset(), &offset))
        fail("the storage offset exceeds int64");
      Tensor result = view_elements(*values, type, get_integers(arguments.item(2, Kind::Sequence)),
                                    get_integers(arguments.item(3, Kind::Sequence)), offset);
      const auto has_flag = [&](std::string_view flag) {
        const Pickled* value = find_value(*arguments.items.back(), flag);
        return value != nullptr && value->integer != 0;
      };
      if (has_flag("neg")) result = -result;
      if (has_flag("conj") && type.is_complex) result = result * tensor({1, -1}, type.stored);
      return result;
    };
  }

  // For item `index` of `list`: a number, a list of numbers or a dense tensor.
  TensorRead prepare_component_read(const Pickled& list, std::size_t index) {
    if (index >= list.items.size()) fail("the tensor lacks its component {}", index);
    const Pickled& object = *list.items[index];
    if (object.kind == Kind::Call && is_dense_rebuild(object.items[0]->text))
      return prepare_dense_read(object.items[0]->text, *object.items[1]);
    return [&object] {
      if (object.kind != Kind::Sequence) return read_number(object);
      std::vector<Tensor> numbers;
      numbers.reserve(object.items.size());
      for (const Pickled* item : object.items) numbers.push_back(read_number(*item));
      return stack(numbers);
    };
  }

  // The arguments start like a dense tensor's. The fifth is the scheme, the scales, the zero points
  // and, if those are per channel, the axis.
  TensorRead prepare_quantized_read(std::string_view callee, const Pickled& arguments) {
    const Pickled& quantizer = arguments.item(4, Kind::Sequence);
    return [read_values = prepare_dense_read(callee, arguments),
            read_scales = prepare_component_read(quantizer, 1),
            read_zero_points = prepare_component_read(quantizer, 2),
            axis = quantizer.items.size() > 3 ? quantizer.item(3, Kind::Integer).integer : 0] {
      return dequantize(read_values(), read_scales(), read_zero_points(), axis);
    };
  }

  // The arguments are the layout and a tuple: one index tensor or two, the values and the sizes.
  TensorRead prepare_sparse_read(const Pickled& arguments) {
    const std::string_view layout =
        arguments.item(0, Kind::Call).item(1, Kind::Sequence).item(0, Kind::Text).text;
    const Pickled& data = arguments.item(1, Kind::Sequence);
    const std::size_t count = layout == "torch.sparse_coo" ? 2 : 3;
    std::vector<TensorRead> reads;
    reads.reserve(count);
    while (reads.size() < count) reads.push_back(prepare_component_read(data, reads.size()));
    Dims sizes =
        get_integers(data.item(count, Kind::Call).item(1, Kind::Sequence).item(0, Kind::Sequence));
    const Pickled& values = data.item(count - 1, Kind::Call).item(1, Kind::Sequence);
    if (StorageId(values.item(0, Kind::Reference)).get_type().is_complex) sizes.push_back(2);
    return [=] {
      return count == 2
                 ? convert_coo_tensor(reads[0](), reads[1](), sizes)
                 : convert_compressed_tensor(layout, reads[0](), reads[1](), reads[2](), sizes);
    };
  }

  std::size_t budget_;
  StorageReader read_storage_;
  // A storage is undefined until the first of its tensors is read.
  std::map<std::pair<std::string_view, const ElementType*>, std::shared_ptr<Tensor>> storages_;
  std::vector<const Pickled*> path_;
  std::vector<std::pair<std::string, TensorRead>> tensors_;
};

// A pickle `STEM.pkl` in an archive, whose storages are the entries `STEM/KEY`.
class ArchivedPickle {
 public:
  ArchivedPickle(const ZipReader& archive, std::string stem)
      : archive_(archive), stem_(std::move(stem)), bytes_(archive.read_string(stem_ + ".pkl")) {
    Cursor cursor(bytes_);
    root_ = &unpickler_.read(cursor);
  }

  bool has_attribute(std::string_view name) const {
    return root_->state != nullptr && find_value(*root_->state, name) != nullptr;
  }

  void scan(bool is_big_endian, const TensorVisitor& visit) const {
    const auto read_storage = [&](const StorageId& storage, const ElementType& type) {
      Tensor values;
      archive_.read(formatted("{}/{}", stem_, storage.get_key()), [&](InputStream& stream) {
        values = storage.read(stream, type, is_big_endian);
      });
      return values;
    };
    TensorFinder(bytes_.size(), read_storage).scan(*root_, visit);
  }

 private:
  const ZipReader& archive_;
  std::string stem_;
  std::string bytes_;
  Unpickler unpickler_;
  const Pickled* root_;
};

void scan_archive(const InputFile& file, const TensorVisitor& visit) {
  const ZipReader archive(file);
  const auto found = std::ranges::find_if(
      archive.names(), [](const std::string& name) { return name.ends_with("/data.pkl"); });
  if (found == archive.names().end()) fail("the archive has no data.pkl");
  const std::string directory = found->substr(0, found->rfind('/') + 1);
  const bool is_big_endian = archive.contains(directory + "byteorder") &&
                             archive.read_string(directory + "byteorder") == "big";
  const ArchivedPickle data(archive, directory + "data");
  data.scan(is_big_endian, visit);
  // torch.jit.freeze removes the attribute `training`, and turns the weights into constants, which
  // the module's code calls CONSTANTS.c0 and so on.
  if (!archive.contains(directory + "constants.pkl") || data.has_attribute("training")) return;
  ArchivedPickle(archive, directory + "constants")
      .scan(is_big_endian, [&](const std::string& name, const TensorRead& read) {
        visit("CONSTANTS.c" + name, read);
      });
}

// Three pickles precede the object. A pickled list of storage keys follows it, and then the size
// and the elements of each storage.
void scan_legacy_format(const InputFile& file, const TensorVisitor& visit) {
  constexpr std::string_view kMagic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
  if (!file.read_prefix(32).contains(kMagic)) fail("the PyTorch magic number is missing");
  const Mapping mapping(file);  // The pickles' lengths are unknown until they are parsed.
  Cursor cursor(mapping.bytes());
  Unpickler unpickler;
  for (int preamble = 0; preamble < 3; ++preamble) unpickler.read(cursor);
  const Pickled& root = unpickler.read(cursor);
  const Pickled& keys = unpickler.read(cursor);
  const std::size_t pickle_bytes = file.size() - cursor.rest().size();

  std::map<std::string_view, StorageId> storages;
  for (const Pickled& object : unpickler.objects()) {
    if (object.kind != Kind::Reference) continue;
    if (const StorageId storage(object); storage.id.item(0, Kind::Text).text == "storage")
      storages.emplace(storage.get_key(), storage);
  }
  std::map<std::string_view, std::uint64_t> file_offsets;
  for (std::uint64_t offset = pickle_bytes; const Pickled* key : keys.items) {
    const auto found = storages.find(key->text);
    if (found == storages.end()) fail("the file has a storage that the pickle does not refer to");
    const StorageId& storage = found->second;
    InputStream stream = file.open_stream(offset);
    const auto size = stream.read_number<std::uint64_t>();
    if (std::cmp_not_equal(size, storage.get_size()) ||
        size > stream.remaining_bytes() / storage.get_type().get_size())
      fail("storage '{}' does not have the {} elements that the pickle declares",
           key->text.substr(0, 80), storage.get_size());
    file_offsets[key->text] = offset + sizeof size;
    offset += sizeof size + size * storage.get_type().get_size();
  }
  const auto read_storage = [&](const StorageId& storage, const ElementType& type) {
    if (!file_offsets.contains(storage.get_key())) fail("the file lacks its storage");
    InputStream stream = file.open_stream(file_offsets.at(storage.get_key()));
    return storage.read(stream, type);
  };
  TensorFinder(pickle_bytes, read_storage).scan(root, visit);
}

}  // namespace

void scan_torch(const InputFile& file, const std::string& root_name, const TensorVisitor& visit) {
  const auto scan = file.read_prefix(2) == "PK" ? scan_archive : scan_legacy_format;
  scan(file, [&](const std::string& name, const TensorRead& read) {
    visit(name.empty() ? root_name : name, read);
  });
}

}  // namespace rote::io
