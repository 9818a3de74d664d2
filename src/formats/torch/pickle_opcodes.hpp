#pragma once

#include <cstdint>
#include <string_view>

#include "base/cursor.hpp"
#include "formats/torch/pickle_value.hpp"

namespace ckpt_doctor::pickle {

// How an opcode's argument follows it in the stream.
enum class Argument : std::uint8_t { none, line, two_lines, u8, u16, i32, u32, u64, bytes_u8, bytes_u32, bytes_u64 };

// What it does with that argument. Opcodes that differ only in encoding, kind or count share an action.
enum class Action : std::uint8_t {
  invalid,
  protocol,
  frame,
  stop,
  constant,
  integer,
  decimal_integer,
  long_integer,
  text,
  quoted_string,
  escaped_string,
  read_only_buffer,
  mark,
  pop,
  pop_mark,
  duplicate,
  get,
  put,
  memoize,
  tuple,
  container,
  extend,
  global,
  stack_global,
  extension,
  reduce,
  new_object_with_keywords,
  instance,
  object,
  build,
  persistent_line,
  persistent_id
};

using Kind = Value::Kind;

// A count of all the values above the last MARK.
inline constexpr std::uint8_t to_mark = 255;

struct Opcode {
  std::uint8_t code = 0;
  std::string_view name;
  Argument argument = Argument::none;
  Action action = Action::invalid;
  Kind kind = Kind::none;   // of what it makes or extends
  std::uint8_t number = 0;  // a constant's value, or the count of the values that it takes from the stack
};

// Every opcode of protocols 0 to 5. Other bytes give Action::invalid.
const Opcode& opcode_of(std::uint8_t code);

struct Operand {
  std::int64_t number = 0;
  std::string_view text;
  std::string_view second_text;
};

// Both throw FormatError.
Operand read_operand(Cursor& cursor, Argument argument);
std::int64_t memo_key(const Opcode& opcode, const Operand& operand);  // negative when it is invalid

}  // namespace ckpt_doctor::pickle
