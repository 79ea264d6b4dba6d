// A shard index is a JSON file whose "weight_map" maps each tensor's name to a file in the same
// directory. Each save gives its shards unique names and never modifies a shard, so renaming the
// index into position commits the whole save.
#include <fnmatch.h>

#include <map>
#include <set>

#include "train/io/formats.h"
#include "train/io/json.h"
#include "train/io/safetensors.h"

namespace rote::io {
namespace {

namespace fs = std::filesystem;

using Names = std::set<std::string>;
/// The tensor names of each shard.
using ShardIndex = std::map<std::string, Names>;

ShardIndex read_index(const fs::path& path) {
  const InputFile file(path);
  InputStream stream = file.open_stream();
  const Json json = read_json_object(stream, file.size());
  ShardIndex index;
  for (const auto& [name, value] : json.at("weight_map").items()) {
    const std::string shard = value;
    if (shard.contains('/')) fail("shard '{}' is not in the index file's directory", shard);
    index[shard].insert(name);
  }
  return index;
}

// A missing or invalid index has no shards.
ShardIndex read_index_if_valid(const fs::path& path) try {
  constexpr std::uint64_t kPrefixBytes = 64;
  if (!fs::is_regular_file(path)) return {};
  const std::string prefix = InputFile(path).read_prefix(kPrefixBytes);
  return prefix.contains('{') && !prefix.contains('\0') ? read_index(path) : ShardIndex();
} catch (const std::exception&) {
  return {};
}

// The shards of a linked index are beside its target or, as in Hugging Face's cache, beside the
// link.
fs::path find_shard(const fs::path& index_path, const std::string& shard) {
  fs::path beside_link = fs::path(index_path).replace_filename(shard);
  fs::path beside_target = follow_links(index_path).replace_filename(shard);
  if (!fs::exists(beside_target)) return beside_link;
  if (fs::exists(beside_link) && !fs::equivalent(beside_link, beside_target))
    fail("the index is a symbolic link, and its shard could be '{}' or '{}'", beside_link.string(),
         beside_target.string());
  return beside_target;
}

void scan_shards(const fs::path& index_path, ShardIndex index, const TensorVisitor& visit) {
  for (auto& [shard, names] : index) {
    const fs::path path = find_shard(index_path, shard);
    with_path_context("load", path, [&] {
      scan_tensor_file(InputFile(path), path, [&](const std::string& name, const TensorRead& read) {
        if (names.erase(name) > 0) visit(name, read);
      });
    });
    if (!names.empty()) fail("shard '{}' lacks '{}'", shard, *names.begin());
  }
}

// Removes the shards of a replaced or abandoned index, except those that another index in
// `directory` names and those whose names `save` cannot have chosen. Errors only leave files.
void remove_unused_shards(const fs::path& directory, ShardIndex unused,
                          const fs::path& abandoned_index = {}) {
  if (unused.empty()) return;
  std::error_code error;
  for (fs::directory_iterator entry(directory, error); entry != fs::end(entry);
       entry.increment(error)) {
    if (entry->path().filename() == abandoned_index.filename()) continue;
    for (const auto& [shard, names] : read_index_if_valid(*entry)) unused.erase(shard);
  }
  if (error) return;
  for (const auto& [shard, names] : unused) {
    if (fnmatch("*-[0-9]*-of-[0-9]*.safetensors", shard.c_str(), 0) == 0)
      fs::remove(directory / shard, error);
  }
}

std::vector<NamedTensors> partition_tensors(const NamedTensors& tensors, int64_t shard_bytes) {
  std::vector<NamedTensors> shards;
  for (int64_t remaining_bytes = 0; const auto& entry : tensors) {
    const auto bytes = static_cast<int64_t>(entry.second.nbytes());
    if (shards.empty() || bytes > remaining_bytes) {
      shards.emplace_back();
      remaining_bytes = shard_bytes;
    }
    shards.back().push_back(entry);
    remaining_bytes -= bytes;
  }
  return shards;
}

}  // namespace

void open_shards(const std::string& index_path,
                 const std::function<void(const TensorScan&)>& action) {
  for (;;) {
    const ShardIndex index = read_index(index_path);
    try {
      return action([&](const TensorVisitor& visit) { scan_shards(index_path, index, visit); });
    } catch (const Error&) {
      // If the index changed, a concurrent save removed its shards, so read the new ones.
      if (read_index(index_path) == index) throw;
    }
  }
}

// The temporary index is written before the shards. If the process is killed, it tells the next
// save which shards to remove.
void write_shards(const NamedTensors& tensors, const std::string& index_path, int64_t shard_bytes) {
  const fs::path target = follow_links(index_path);
  const fs::path directory = target.parent_path();
  const std::string name = fs::path(index_path).filename();
  const std::string prefix = formatted(
      "{}-{}",
      name.substr(
          0, name.rfind(name.ends_with(".safetensors.index.json") ? ".safetensors" : ".index")),
      make_unique_token());
  const std::vector<NamedTensors> shards = partition_tensors(tensors, shard_bytes);
  const auto get_shard_name = [&](std::size_t i) {
    return formatted("{}-{:05}-of-{:05}.safetensors", prefix, i + 1, shards.size());
  };
  Json weight_map = Json::object();
  std::size_t total_bytes = 0;
  for (std::size_t i = 0; i < shards.size(); ++i) {
    for (const auto& [tensor_name, tensor] : shards[i]) {
      weight_map[tensor_name] = get_shard_name(i);
      total_bytes += tensor.nbytes();
    }
  }
  const std::string text =
      Json{{"metadata", {{"total_size", total_bytes}}}, {"weight_map", weight_map}}.dump(2);
  check_json_size(text.size());

  AtomicFileWriter index_file(index_path, [&](const fs::path& abandoned) {
    remove_unused_shards(directory, read_index_if_valid(abandoned), abandoned);
  });
  index_file.write(text);
  ShardIndex replaced;
  try {
    for (std::size_t i = 0; i < shards.size(); ++i) {
      OutputFile file(directory / get_shard_name(i));
      file.copy_attributes(target);
      write_safetensors(shards[i], file);
      file.sync();
    }
    replaced = read_index_if_valid(target);
    index_file.commit();
  } catch (...) {
    std::error_code ignored;
    for (std::size_t i = 0; i < shards.size(); ++i)
      fs::remove(directory / get_shard_name(i), ignored);
    throw;
  }
  remove_unused_shards(directory, std::move(replaced));
}

}  // namespace rote::io
