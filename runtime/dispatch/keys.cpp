#include "runtime/dispatch/keys.h"

#include <bit>

#include "base/fail.h"

namespace rote {
namespace detail {
namespace {

using Words = ArrayRef<std::uint64_t>;

// An op's address leaves these bits free for the key's flags.
constexpr std::uint64_t kFlagBits = 7;

const Op& decode_op(Words words) { return *std::bit_cast<const Op*>(words[0] & ~kFlagBits); }

const std::string& decode_op_name(Words words) { return decode_op(words).name(); }

std::uint64_t extract_byte(std::uint64_t word, int byte_index) {
  return word >> (8 * byte_index) & 0xff;
}

// Derived fields (`effects`, such as strides and outputs) are listed after their `causes`, such as
// input extents.
struct FieldList {
  KeyFields causes;
  KeyFields effects;

  KeyFields finish() {
    causes.insert(causes.end(), effects.begin(), effects.end());
    return std::move(causes);
  }
};

// `header` starts with the bytes of an OperandType.
void list_type(const std::string& operand, std::uint64_t header, KeyFields& fields) {
  fields.emplace_back(operand + ", kind", extract_byte(header, 4));
  fields.emplace_back(operand + ", dtype", extract_byte(header, 0));
  fields.emplace_back(operand + ", device", header >> 8 & 0xffff);
  fields.emplace_back(operand + ", storage type", extract_byte(header, 3));
}

void list_operands(Words words, FieldList& field_list) {
  std::size_t inputs = 0;
  std::size_t outputs = 0;
  for (std::size_t position = 0; position < words.size();) {
    const std::uint64_t header = words[position++];
    const std::uint64_t role = header >> 57 & 7;
    const std::uint64_t rank = extract_byte(header, 5);
    const std::string operand =
        role == 0 ? formatted("input {}", inputs++) : formatted("output {}", outputs++);
    KeyFields& fields = role == 0 ? field_list.causes : field_list.effects;
    list_type(operand, header, fields);
    fields.emplace_back(operand + ", rank", rank);
    for (std::size_t axis = 0; axis < rank; ++axis) {
      fields.emplace_back(formatted("{}, extent {}", operand, axis), words[position + axis]);
      field_list.effects.emplace_back(formatted("{}, stride {}", operand, axis),
                                      words[position + rank + axis]);
    }
    position += 2 * rank;
    field_list.effects.emplace_back(operand + ", need for a gradient", header >> 56 & 1);
    field_list.effects.emplace_back(operand + ", alignment", header >> 60);
    if (role != 0) fields.emplace_back(operand + ", write request", role);
  }
  field_list.causes.emplace_back("number of inputs", inputs);
  field_list.effects.emplace_back("number of outputs", outputs);
}

// Returns the words that follow the attributes.
Words list_attributes(const Op& op, Words words, Affects level, KeyFields& fields) {
  const std::vector<const Attribute*> owners = op.schema().map_words_to_attributes(words, level);
  for (std::size_t i = 0; i < owners.size(); ++i) {
    if (i == 0 || owners[i] != owners[i - 1])
      fields.emplace_back(formatted("attribute '{}'", owners[i]->name), 0);
    fields.back().second = fields.back().second * 0x9e3779b97f4a7c15 + words[i];
  }
  return words.slice(owners.size());
}

void list_extras(Words words, KeyFields& fields) {
  for (std::size_t i = 0; i < words.size(); ++i)
    fields.emplace_back(formatted("extra word {}", i), words[i]);
}

// Word 0 holds flags, and word 1 the modes and the end index of the operands. Returns the words
// that follow the operands.
Words list_call(Words words, FieldList& field_list) {
  const std::size_t end = words[1] >> 48;
  list_operands(words.slice(2, end - 2), field_list);
  field_list.causes.emplace_back("autocast", words[0] >> 1 & 3);
  field_list.causes.emplace_back("thread count", words[1] & 0xffff);
  field_list.causes.emplace_back("modes", words[1] >> 16 & 0xffffffff);
  return words.slice(end);
}

KeyFields plan_fields(Words words) {
  FieldList field_list;
  Words attributes = list_call(words, field_list);
  Key defaults;
  if ((words[0] & 1) != 0) {
    decode_op(words).schema().add_to(defaults, decode_op(words).schema().defaults(), Affects::Plan);
    attributes = defaults.words();
  }
  list_attributes(decode_op(words), attributes, Affects::Plan, field_list.causes);
  return field_list.finish();
}

KeyFields signature_fields(Words words) {
  KeyFields fields = {{"number of inputs", words[1]}};
  for (std::size_t i = 0; i < words[1]; ++i)
    list_type(formatted("input {}", i), words[2 + i], fields);
  list_extras(
      list_attributes(decode_op(words), words.slice(2 + words[1]), Affects::Everything, fields),
      fields);
  return fields;
}

}  // namespace

constinit const KeyReader kPlanKeyReader = {decode_op_name, plan_fields};

}  // namespace detail

constinit const KeyReader Signature::kKeyReader = {detail::decode_op_name,
                                                   detail::signature_fields};

}  // namespace rote
