// Reads a Python pickle as a description of objects. Nothing is looked up or called.
#pragma once

#include <deque>

#include "base/file.h"

namespace rote::io {

struct Pickled {
  enum class Kind : std::uint8_t {
    Other,
    Boolean,
    Integer,
    Float,
    Text,
    Global,
    Sequence,
    Dictionary,
    Call,
    Instance,  ///< A call of a class's `__new__`.
    Reference
  };

  Kind kind = Kind::Other;
  int64_t integer = 0;         ///< For a float, its bits.
  std::string_view text = {};  ///< For a global, its name without the module.
  /// A sequence's items; a call's callee and arguments; a reference's persistent id.
  std::vector<Pickled*> items = {};
  /// Alternating keys and values, of a dictionary or of a call's result.
  std::vector<Pickled*> entries = {};
  Pickled* state = nullptr;

  /// Throws unless there is such an item, of that kind.
  const Pickled& item(std::size_t i, Kind expected) const;
};

/// Owns the objects, which may form cycles and which point into the file's bytes.
class Unpickler {
 public:
  /// Parses one complete pickle and advances the cursor.
  const Pickled& read(Cursor& bytes);
  const std::deque<Pickled>& objects() const { return objects_; }

 private:
  std::deque<Pickled> objects_;
};

}  // namespace rote::io
