// The opcodes are those of Python's pickletools, for protocols 2 to 5.
#include "train/io/pickle.h"

#include <bit>
#include <charconv>
#include <unordered_map>

namespace rote::io {
namespace {

using Kind = Pickled::Kind;
using Items = std::vector<Pickled*>;

class PickleMachine {
 public:
  PickleMachine(Cursor& bytes, std::deque<Pickled>& objects) : bytes_(bytes), objects_(objects) {}

  const Pickled& run() {
    for (;;) {
      const auto opcode = bytes_.number<unsigned char>();
      if (opcode == '.') return top();
      if (!handle_value_opcode(opcode) && !handle_build_opcode(opcode) &&
          !handle_memo_opcode(opcode))
        fail("the file is not a pickle of protocol 2 or later: unsupported opcode {:#x}", opcode);
    }
  }

 private:
  static constexpr std::size_t kMaxObjects = 4'000'000;

  bool handle_value_opcode(unsigned char opcode) {
    switch (opcode) {
      case 'N': return push({});
      case 0x88: return push({Kind::Boolean, 1});
      case 0x89: return push({Kind::Boolean, 0});
      case 'G': return push({Kind::Float, std::byteswap(bytes_.number<int64_t>())});
      case 'I': return push_decimal(read_line());
      case 'K': return push({Kind::Integer, bytes_.number<std::uint8_t>()});
      case 'M': return push({Kind::Integer, bytes_.number<std::uint16_t>()});
      case 'J': return push({Kind::Integer, bytes_.number<std::int32_t>()});
      case 0x8a: return push_long(bytes_.take(bytes_.number<std::uint8_t>()));
      case 0x8b: return push_long(bytes_.take(bytes_.number<std::uint32_t>()));
      case 0x8c:
      case 'U':
      case 'C': return push({Kind::Text, 0, bytes_.take(bytes_.number<std::uint8_t>())});
      case 'X':
      case 'T':
      case 'B': return push({Kind::Text, 0, bytes_.take(bytes_.number<std::uint32_t>())});
      case 0x8d:
      case 0x8e:
      case 0x96: return push({Kind::Text, 0, bytes_.take(bytes_.number<std::uint64_t>())});
      case 'c': return read_line(), push({Kind::Global, 0, read_line()});
      case 0x93: return push({Kind::Global, 0, pop(2)[1]->text});
      case '}': return push({Kind::Dictionary});
      case ']':
      case ')':
      case 0x8f: return push({Kind::Sequence});
      default: return false;
    }
  }

  bool handle_build_opcode(unsigned char opcode) {
    switch (opcode) {
      case 't':
      case 'l':
      case 0x91: return push({.kind = Kind::Sequence, .items = pop_to_mark()});
      case 0x85:
      case 0x86:
      case 0x87: return push({.kind = Kind::Sequence, .items = pop(opcode - 0x84)});
      case 'R': return push({.kind = Kind::Call, .items = pop(2)});
      case 0x81: return push({.kind = Kind::Instance, .items = pop(2)});
      case 0x92: return push({.kind = Kind::Instance, .items = pop(3)});
      case 'Q': return push({.kind = Kind::Reference, .items = pop(1)});
      case 'a': return extend(&Pickled::items, pop(1));
      case 'e':
      case 0x90: return extend(&Pickled::items, pop_to_mark());
      case 's': return extend(&Pickled::entries, pop(2));
      case 'u': return extend(&Pickled::entries, pop_to_mark());
      case 'b': {
        Pickled* state = pop(1)[0];
        top().state = state;
        return true;
      }
      default: return false;
    }
  }

  // Also handles the protocol, frame, mark and pop opcodes.
  bool handle_memo_opcode(unsigned char opcode) {
    switch (opcode) {
      case 0x80: return bytes_.take(1), true;
      case 0x95: return bytes_.take(8), true;
      case '(': return marks_.push_back(stack_.size()), true;
      case '0': return pop(1), true;
      case '1': return pop_to_mark(), true;
      case 'q': return memo_[bytes_.number<std::uint8_t>()] = &top(), true;
      case 'r': return memo_[bytes_.number<std::uint32_t>()] = &top(), true;
      case 0x94: return memo_.emplace(memo_.size(), &top()), true;
      case 'h': return push_from_memo(bytes_.number<std::uint8_t>());
      case 'j': return push_from_memo(bytes_.number<std::uint32_t>());
      default: return false;
    }
  }

  bool push(Pickled object) {
    if (objects_.size() == kMaxObjects)
      fail("the pickle has more than {} Python objects", kMaxObjects);
    stack_.push_back(&objects_.emplace_back(std::move(object)));
    return true;
  }

  // Python 2 writes an int beyond 32 bits as text.
  bool push_decimal(std::string_view digits) {
    int64_t value = 0;
    if (std::from_chars(digits.begin(), digits.end(), value).ec != std::errc())
      fail("the pickle has the invalid integer '{}'", digits.substr(0, 40));
    return push({Kind::Integer, value});
  }

  // Little-endian, in two's complement.
  bool push_long(std::string_view digits) {
    if (digits.size() > 8) return push({});
    int64_t value = !digits.empty() && static_cast<signed char>(digits.back()) < 0 ? -1 : 0;
    std::ranges::copy(digits, reinterpret_cast<char*>(&value));
    return push({Kind::Integer, value});
  }

  bool push_from_memo(std::size_t index) {
    if (!memo_.contains(index)) fail("the pickle refers to the undefined memo index {}", index);
    stack_.push_back(memo_[index]);
    return true;
  }

  bool extend(Items Pickled::* list, const Items& more) {
    (top().*list).insert((top().*list).end(), more.begin(), more.end());
    return true;
  }

  std::string_view read_line() {
    const std::string_view text = bytes_.take(bytes_.rest().find('\n'));
    bytes_.take(1);
    return text;
  }

  void require_depth(std::size_t count) const {
    if (count > stack_.size()) fail("stack underflow in the pickle");
  }

  Pickled& top() { return require_depth(1), *stack_.back(); }

  Items pop(std::size_t count) {
    require_depth(count);
    Items items(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  Items pop_to_mark() {
    if (marks_.empty()) fail("the pickle pops to a MARK that it has not pushed");
    const std::size_t mark = marks_.back();
    marks_.pop_back();
    return pop(stack_.size() - mark);
  }

  Cursor& bytes_;
  std::deque<Pickled>& objects_;
  Items stack_;
  std::vector<std::size_t> marks_;
  std::unordered_map<std::size_t, Pickled*> memo_;
};

}  // namespace

const Pickled& Pickled::item(std::size_t i, Kind expected) const {
  if (i >= items.size() || items[i]->kind != expected)
    fail("the pickle does not describe a tensor in PyTorch's format");
  return *items[i];
}

const Pickled& Unpickler::read(Cursor& bytes) { return PickleMachine(bytes, objects_).run(); }

}  // namespace rote::io
