#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "model/tensor.hpp"

namespace ckpt_doctor::pickle {

struct Object;
struct Instance;

// An inert picture of a Python value. It points into the Machine that made it and into the pickle's bytes. Accessors
// give an empty result for a value of another kind, so a path through untrusted data needs one check, at its end.
// Values can form cycles: bound any recursion over them.
class Value {
 public:
  enum class Kind : std::uint8_t {
    none,
    boolean,
    integer,
    big_integer,
    real,
    string,
    bytes,
    global,
    tuple,
    persistent_id,
    folded,  // what a FoldRecord made of a record
    list,
    dict,
    set,
    instance
  };

  Value() = default;
  static Value of_number(Kind kind, std::int64_t number);
  static Value of_text(Kind kind, std::string_view text);
  static Value of_items(Kind kind, std::span<Value> items);
  static Value of_object(Kind kind, Object& object);
  static Value of_folded(std::uint32_t table, std::size_t row);

  [[nodiscard]] Kind kind() const { return kind_; }
  [[nodiscard]] bool is_none() const { return kind_ == Kind::none; }

  [[nodiscard]] std::optional<std::int64_t> integer() const;  // booleans too
  [[nodiscard]] std::optional<double> real() const;           // 0 in protocol 0, which torch does not write
  [[nodiscard]] std::optional<std::string_view> string() const;
  [[nodiscard]] std::string_view raw_text() const;     // of a string, bytes or big integer
  [[nodiscard]] std::string_view global_name() const;  // "module.name"

  [[nodiscard]] std::optional<std::size_t> row_in(std::uint32_t table) const;  // of a folded record

  // A tuple's, list's or set's elements; also those of the builtin set. A torch.Size is a tuple here.
  [[nodiscard]] std::span<const Value> items() const;
  [[nodiscard]] Value item(std::size_t place) const;

  // An instance is the result of calling a class or function, which is recorded and never done.
  [[nodiscard]] Object* object() const { return kind_ >= Kind::list ? payload_.object : nullptr; }
  [[nodiscard]] Instance* instance() const;
  [[nodiscard]] std::string_view class_name() const;
  [[nodiscard]] Value arguments() const;
  [[nodiscard]] Value state() const;

  // A dict's or dict subclass's pairs in order. Keys may be any value, and may repeat. Throws FormatError past the
  // limit on tensors.
  [[nodiscard]] bool is_mapping() const;
  [[nodiscard]] std::vector<std::pair<Value, Value>> pairs() const;

  // A mapping's value for a string key, or else an instance's attribute.
  [[nodiscard]] Value operator[](std::string_view key) const;

 private:
  friend class Machine;

  union Payload {
    std::int64_t number = 0;
    const char* text;
    Value* items;
    Object* object;
  };

  Kind kind_ = Kind::none;
  bool is_shared_ = false;  // there may be a copy of it that the pickle can reach
  std::uint32_t size_ = 0;
  Payload payload_;
};

struct Object {
  std::vector<Value> items;  // appended elements, or keys and values in turn
  bool holds_pairs = false;
};

struct Instance : Object {
  Value callable;
  Value arguments;
  Value state;
};

// A tuple of sizes, such as a shape. Nothing unless all are integers from 0. Throws FormatError past the rank limit.
std::optional<Shape> sizes_of(Value sequence);

}  // namespace ckpt_doctor::pickle
