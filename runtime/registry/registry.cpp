#include "runtime/registry/registry.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/fail.h"
#include "cache/cache_state.h"
#include "rote/extend/interactive.h"
#include "runtime/registry/function.h"

namespace rote {

// Written only while the world is stopped and read only inside a call, so it needs no lock. Never
// destroyed. See Note [Safepoints].
struct detail::Registry {
  struct TableInfo {
    std::string name;
    const std::type_info* type;
  };

  static std::vector<Overload*>& get_overloads(Op& op) { return op.overloads_; }
  static void mark_primitive(Op& op) { op.is_primitive_ = true; }

  std::deque<Op> ops;
  std::map<std::string, Op*, std::less<>> by_name;
  std::map<std::string, OpGroup, std::less<>> groups;
  std::optional<std::set<const Op*>> replaceable;
  // In the order of the built-in tables' ids.
  std::vector<TableInfo> tables = {{"shape", &typeid(ShapeRule)},
                                   {"dtype", &typeid(TypeRule)},
                                   {"storage", &typeid(StorageRule)},
                                   {"layout", &typeid(LayoutRule)},
                                   {"gradient", &typeid(Gradient)},
                                   {"in_place", &typeid(std::vector<InPlacePair>)},
                                   {"deterministic", &typeid(bool)},
                                   {"crosses_devices", &typeid(bool)},
                                   {"sparse_kernel", &typeid(SparseKernel)},
                                   {"autocast", &typeid(Autocast)}};
};

namespace {

using detail::InlineCallScope;
using detail::Registry;
using detail::StopTheWorldGuard;
using TableInfo = Registry::TableInfo;

Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

constexpr std::string_view kRegistering = "registering";

template <class Modifier>
Op& modify_op(Op& op, const Modifier& apply) {
  const StopTheWorldGuard world_guard(kRegistering);
  detail::with_op_context(op.name(), apply);
  invalidate_op_caches(world_guard, op);
  return op;
}

Op& find_or_insert_op(const StopTheWorldGuard&, std::string_view name) {
  Registry& all = registry();
  const auto found = all.by_name.find(name);
  if (found != all.by_name.end()) return *found->second;
  Op& op = all.ops.emplace_back(std::string(name));
  all.by_name.emplace(name, &op);
  return op;
}

void check_unique_priority(const std::vector<detail::Setting>& settings,
                           const detail::Setting& added) {
  for (const detail::Setting& other : settings) {
    if (other.table == added.table && other.priority == added.priority) {
      fail("'{}' is already set at priority {}; use a higher priority to replace it",
           registry().tables[added.table].name, added.priority);
    }
  }
}

std::string list_arguments(const char* heading, const Arguments& arguments) {
  std::string text = arguments.empty() ? "" : formatted("{}:\n", heading);
  for (const auto& [name, doc, flags] : arguments) {
    text += formatted("  {}{}{}: {}\n", name, flags.optional ? " (optional)" : "",
                      flags.mutated ? " (changed in place)" : "", doc);
  }
  return text;
}

}  // namespace

void detail::invalidate_op_caches(const StopTheWorldGuard& world_guard, const Op& op) {
  detail::invalidate_caches(
      world_guard,
      [&](const CacheDependencies& dependencies) {
        return dependencies.subject == &op || dependencies.subject == &kEveryOp;
      },
      detail::RemovalReason::Invalidated);
}

std::size_t detail::table_id(std::string_view name, const std::type_info& type) {
  const StopTheWorldGuard world_guard("naming an op table");
  std::vector<TableInfo>& tables = registry().tables;
  auto found = std::ranges::find(tables, name, &TableInfo::name);
  if (found == tables.end()) found = tables.insert(found, {std::string(name), &type});
  if (*found->type != type) fail("the op table '{}' already holds another type", name);
  return found - tables.begin();
}

OpGroup& op_group(std::string_view name) {
  const StopTheWorldGuard world_guard(kRegistering);
  return registry().groups[std::string(name)];
}

OpGroup& OpGroup::add(detail::Setting setting) {
  const StopTheWorldGuard world_guard(kRegistering);
  check_unique_priority(settings_, setting);
  for (const Op* member : members_)
    detail::with_op_context(member->name(), [&] { member->check_priority_conflict(setting); });
  for (Op* member : members_) {
    member->apply(setting);
    invalidate_op_caches(world_guard, *member);
  }
  settings_.push_back(std::move(setting));
  return *this;
}

Op& Op::alias(std::string name) {
  return modify_op(*this, [&] {
    if (!registry().by_name.emplace(name, this).second) fail("the name '{}' is taken", name);
    aliases_.push_back(std::move(name));
  });
}

Op& Op::input(std::string name, std::string doc, ArgumentFlags flags) {
  return modify_op(*this, [&] { inputs_.push_back({std::move(name), std::move(doc), flags}); });
}

Op& Op::output(std::string name, std::string doc, ArgumentFlags flags) {
  return modify_op(*this, [&] { outputs_.push_back({std::move(name), std::move(doc), flags}); });
}

Op& Op::inputs_from(ArgumentRule rule) {
  return modify_op(*this, [&] { input_rule_ = std::move(rule); });
}

Op& Op::outputs_from(ArgumentRule rule) {
  return modify_op(*this, [&] { output_rule_ = std::move(rule); });
}

Op& Op::declare(const detail::AttrsType& type, std::size_t member_count, Attribute attribute) {
  return modify_op(*this, [&] { schema_.declare(type, member_count, std::move(attribute)); });
}

Op& Op::copy_attributes(const Op& other) {
  const std::vector<Attribute>& attributes = other.schema().attributes();
  detail::with_op_context(other.name(), [&] { other.schema().require_complete(); });
  for (const Attribute& attribute : attributes)
    declare(*other.schema().defaults().type(), attributes.size(), attribute);
  return *this;
}

Op& Op::add(detail::Setting setting) {
  return modify_op(*this, [&] {
    if (setting.table <= kAutocast.id()) require_primitive();
    check_priority_conflict(setting);
    apply(std::move(setting));
  });
}

Op& Op::join(OpGroup& group) {
  return modify_op(*this, [&] {
    if (std::ranges::contains(group.members_, this)) return;
    for (const detail::Setting& setting : group.settings_) check_priority_conflict(setting);
    for (const detail::Setting& setting : group.settings_) apply(setting);
    group.members_.push_back(this);
  });
}

Op& Op::kernel(Kernel kernel) {
  return modify_op(*this, [&] {
    require_primitive();
    if (static_cast<bool>(kernel.prepare) == static_cast<bool>(kernel.run))
      fail("kernel '{}' needs either `prepare` or `run`", kernel.name);
    for (const Kernel& other : kernels_) {
      if (other.device == kernel.device && other.priority == kernel.priority &&
          other.dtypes.intersects(kernel.dtypes)) {
        fail("kernel '{}' ties with '{}' at priority {}; use a higher priority to replace it",
             kernel.name, other.name, kernel.priority);
      }
    }
    kernels_.push_back(std::move(kernel));
  });
}

void Op::require_primitive() const {
  if (is_composite())
    fail(
        "is a composite op, which has no rules or kernels; use call with its name, or "
        "override_function");
}

const std::string& Op::description() const {
  return is_composite() && !overloads_.empty() ? overloads_[0]->schema.description : description_;
}

std::vector<FunctionSchema> Op::get_function_schemas() const {
  std::vector<FunctionSchema> schemas;
  for (const detail::Overload* overload : overloads_) {
    if (overload->is_in_place) continue;
    FunctionSchema& schema = schemas.emplace_back(overload->schema);
    if (schema.description.empty()) schema.description = description_;
  }
  return schemas;
}

void Op::check_priority_conflict(const detail::Setting& setting) const {
  if (setting.table < settings_.size()) check_unique_priority(settings_[setting.table], setting);
}

// Overridden values are kept, because an autograd graph may still point to one.
void Op::apply(detail::Setting setting) {
  settings_.resize(std::max(settings_.size(), setting.table + 1));
  std::vector<detail::Setting>& ranked = settings_[setting.table];
  const auto lower = std::ranges::find_if(
      ranked, [&](const detail::Setting& other) { return other.priority < setting.priority; });
  ranked.insert(lower, std::move(setting));
}

const void* Op::find(std::size_t table) const {
  const InlineCallScope call_scope;
  return table < settings_.size() && !settings_[table].empty()
             ? settings_[table].front().value.get()
             : nullptr;
}

Arguments Op::inputs(AttrsRef attrs) const {
  const InlineCallScope call_scope;
  detail::with_op_context(name_, [&] { require_primitive(); });
  return input_rule_ ? input_rule_(schema_.resolve(attrs)) : inputs_;
}

Arguments Op::outputs(AttrsRef attrs) const {
  const InlineCallScope call_scope;
  if (output_rule_) return output_rule_(schema_.resolve(attrs));
  if (outputs_.empty()) return {{"out", "The result."}};
  return outputs_;
}

Attrs Op::parse(const AttributeStrings& values) const {
  const InlineCallScope call_scope;
  return detail::with_op_context(name_, [&] { return schema_.parse(values); });
}

std::string Op::help() const {
  const InlineCallScope call_scope;
  std::string text;
  if (is_composite()) {
    for (const FunctionSchema& schema : get_function_schemas())
      text += formatted("{}{}: {}\n", name_, schema.declaration, schema.description);
    return text;
  }
  text = formatted("{}: {}\n", name_, description_);
  if (!aliases_.empty()) text += formatted("also: {}\n", joined(aliases_, std::identity()));
  text += list_arguments("inputs", inputs()) + list_arguments("outputs", outputs());
  if (!schema_.attributes().empty()) text += "attributes:\n";
  for (const Attribute& attribute : schema_.attributes()) {
    const std::string initial = attribute.options.required
                                    ? "required"
                                    : "default " + attribute.value_in(schema_.defaults());
    text += formatted("  {} ({}; {}): {}\n", attribute.name, attribute.type_name(), initial,
                      attribute.doc);
  }
  return text;
}

Op& define_op(std::string_view name, std::string description) {
  const StopTheWorldGuard world_guard(kRegistering);
  if (name.empty() || description.empty()) fail("an op needs a name and a description");
  std::optional<std::set<const Op*>>& replaceable = registry().replaceable;
  Op& earlier = find_or_insert_op(world_guard, name);
  if (replaceable && replaceable->erase(&earlier) > 0)
    std::erase_if(registry().by_name, [&](const auto& entry) { return entry.second == &earlier; });
  Op& op = find_or_insert_op(world_guard, name);
  if (!op.description_.empty()) fail("an op named '{}' is already defined", name);
  if (replaceable) replaceable->insert(&op);
  op.description_ = std::move(description);
  op.is_primitive_ = true;
  if (&op != &earlier) op.overloads_ = earlier.overloads_;
  return op;
}

void allow_redefining_ops() {
  const StopTheWorldGuard world_guard(kRegistering);
  if (!registry().replaceable) registry().replaceable.emplace();
}

Op& detail::get_or_declare_op(std::string_view name) {
  const StopTheWorldGuard world_guard(kRegistering);
  Op& op = find_or_insert_op(world_guard, name);
  Registry::mark_primitive(op);
  return op;
}

void detail::attach_overload(Overload& overload) {
  const StopTheWorldGuard world_guard(kRegistering);
  Op& op = find_or_insert_op(world_guard, overload.schema.name);
  Registry::get_overloads(op).push_back(&overload);
  overload.op = &op;
}

ArrayRef<detail::Overload*> detail::get_overloads(std::string_view name) {
  const InlineCallScope call_scope;
  const auto found = registry().by_name.find(name);
  if (found == registry().by_name.end()) return {};
  return Registry::get_overloads(*found->second);
}

Op& find_op(std::string_view name) {
  const InlineCallScope call_scope;
  const auto found = registry().by_name.find(name);
  if (found == registry().by_name.end()) fail("there is no op named '{}'", name);
  return *found->second;
}

std::vector<const Op*> all_ops() {
  const InlineCallScope call_scope;
  std::vector<const Op*> ops;
  for (const auto& [name, op] : registry().by_name) {
    if (name == op->name()) ops.push_back(op);
  }
  return ops;
}

std::string detail::describe_inputs(const Op& op, AttrsRef attrs,
                                    const std::vector<std::string>& texts) {
  constexpr std::size_t kMaxShown = 8;
  Arguments declared;
  try {
    declared = op.inputs(attrs);
  } catch (const Error&) {
    return {};  // The error being reported is about the attributes.
  }
  std::vector<std::string> parts;
  for (std::size_t i = 0; i < std::min(texts.size(), declared.size()) && parts.size() <= kMaxShown;
       ++i) {
    if (!texts[i].empty())
      parts.push_back(parts.size() == kMaxShown ? "..." : declared[i].name + " is " + texts[i]);
  }
  return joined(parts, std::identity());
}

}  // namespace rote
