// A checkpoint is a safetensors file. Each entry's tensors are named ENTRY/NAME, and the gradients
// of those that are parameters rote_gradients/ENTRY/NAME.
#include <unordered_set>

#include "rote/grad_mode.h"
#include "rote/random.h"
#include "train/io/in_place_loader.h"
#include "train/io/safetensors.h"

namespace rote {
namespace {

constexpr int64_t kVersion = 1;
constexpr const char* kVersionName = "rote_checkpoint_version";
constexpr const char* kRandomName = "rote_random_state";
constexpr const char* kGradientsName = "rote_gradients";

// Returns the parameters among `tensors` under the names of their gradients, without duplicates.
NamedTensors find_parameters(const NamedTensors& tensors) {
  NamedTensors parameters;
  std::unordered_set<const void*> seen;
  for (const auto& [name, tensor] : tensors) {
    if (tensor.defined() && tensor.requires_grad() && tensor.is_leaf() &&
        seen.insert(tensor.impl()).second)
      parameters.emplace_back(formatted("{}/{}", kGradientsName, name), tensor);
  }
  return parameters;
}

void check_version(const NamedTensors& all) {
  if (!all.contains(kVersionName))
    fail("the file is not a checkpoint; use load_weights for plain weights");
  if (const auto version = all.at(kVersionName).item<int64_t>(); version != kVersion)
    fail("the checkpoint has format version {}, but this build reads version {}", version,
         kVersion);
}

// `gradients` has an entry for each parameter that had a gradient.
void restore_gradients(const NamedTensors& parameters, NamedTensors gradients) {
  for (const auto& [name, parameter] : parameters) parameter.mutable_grad() = Tensor();
  const std::unordered_map<std::string, Tensor> by_name(parameters.begin(), parameters.end());
  const NoGradGuard no_grad;
  for (auto& [name, saved] : gradients) {
    const auto found = by_name.find(name);
    if (found == by_name.end()) continue;
    const Tensor& parameter = found->second;
    const Tensor gradient = std::exchange(saved, {});
    parameter.mutable_grad() = gradient.is_sparse()
                                   ? gradient.to(parameter.device(), parameter.dtype())
                                   : empty(parameter.spec().densified()).copy_(gradient);
  }
}

}  // namespace

Checkpoint& Checkpoint::add(Entry entry) {
  if (entry.name.empty() || entry.name.contains('/') || entry.name == kGradientsName ||
      std::ranges::contains(entries_, entry.name, &Entry::name))
    fail("Checkpoint: an entry name must be non-empty, unique and contain no '/', got '{}'",
         entry.name);
  entries_.push_back(std::move(entry));
  return *this;
}

Checkpoint& Checkpoint::add(std::string name, Tensor& object) {
  if (object.requires_grad())
    fail("Checkpoint: '{}' requires a gradient; register it in a module, and add that", name);
  return add(
      {std::move(name),
       [&object] { return object.defined() ? NamedTensors{{"value", object}} : NamedTensors(); },
       [&object](const NamedTensors& saved) {
         object = saved.empty() ? Tensor()
                                : saved.at("value").to(object.defined() ? object.device() : kCPU,
                                                       false, true);
       }});
}

void Checkpoint::save(const std::string& path) const {
  NamedTensors all = {{kVersionName, tensor(kVersion)}, {kRandomName, get_rng_state()}};
  for (const Entry& entry : entries_) {
    all.emplace_back(entry.name,
                     empty(0));  // Marks the entry as present even if it has no tensors.
    all.add(entry.name + "/", entry.get());
  }
  for (const auto& [name, parameter] : find_parameters(all)) {
    if (parameter.grad().defined()) all.emplace_back(name, parameter.grad());
  }
  io::with_path_context("save", path, [&] {
    io::AtomicFileWriter file(path);
    io::write_safetensors(io::split_sparse_tensors(all), file);
    file.commit();
  });
}

// Entries with a `check` are modules. The first scan keeps only placeholders of their tensors, and
// the second copies each into its module. They are set last, so they need no backup for rollback.
void Checkpoint::load(const std::string& path) const {
  const auto find_entry = [&](std::string_view name) {
    const auto entry = std::ranges::find(entries_, name.substr(0, name.find('/')), &Entry::name);
    return name.contains('/') && entry != entries_.end() ? &*entry : nullptr;
  };
  const std::string gradient_prefix = formatted("{}/", kGradientsName);
  io::InPlaceLoader loader;
  loader.report_partial_load(path, [&] {
    const io::InputFile file(path);
    const io::TensorScan scan = io::join_sparse_tensors(
        [&](const io::TensorVisitor& visit) { io::scan_safetensors(file, visit); });
    NamedTensors all;
    NamedTensors gradients;
    scan([&](const std::string& name, const io::TensorRead& read) {
      if (const Entry* entry = find_entry(name))
        all.emplace_back(name, entry->check ? io::make_placeholder(read()) : read());
      else if (!name.contains('/')) all.emplace_back(name, read());
      else if (name.starts_with(gradient_prefix) && find_entry(name.substr(gradient_prefix.size())))
        gradients.emplace_back(name, read());
    });
    check_version(all);
    for (const Entry& entry : entries_) {
      if (!all.contains(entry.name)) fail("the checkpoint has no entry named '{}'", entry.name);
      if (!entry.check) continue;
      entry.check(all.under(entry.name + "/"));
      loader.add_targets(entry.name + "/", entry.get());
    }

    const Tensor previous_random_state = get_rng_state();
    std::vector<std::pair<const Entry*, NamedTensors>> replaced;
    NamedTensors module_tensors;
    try {
      for (const Entry& entry : entries_) {
        if (entry.check) continue;
        replaced.emplace_back(&entry, entry.get());
        entry.set(all.under(entry.name + "/"));
      }
      set_rng_state(all.at(kRandomName));
      scan([&](const std::string& name, const io::TensorRead& read) {
        if (const Entry* entry = find_entry(name); entry != nullptr && entry->check)
          module_tensors.emplace_back(name, loader.copy_to_target(name, read()));
      });
    } catch (...) {
      for (const auto& [entry, previous] : replaced) entry->set(previous);
      set_rng_state(previous_random_state);
      throw;
    }
    NamedTensors loaded;
    for (const Entry& entry : entries_) {
      if (entry.check) entry.set(module_tensors.under(entry.name + "/"));
      loaded.add(entry.name + "/", entry.get());
    }
    restore_gradients(find_parameters(loaded), std::move(gradients));
  });
}

}  // namespace rote
