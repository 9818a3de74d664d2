#pragma once

#include <cstdint>
#include <string_view>

#include "base/cursor.hpp"

namespace ckpt_doctor::pickle {

// How an opcode's argument follows it in the stream.
enum class Argument : std::uint8_t { none, line, two_lines, u8, u16, i32, u32, u64, bytes_u8, bytes_u32, bytes_u64 };

// What it does with that argument. Opcodes that differ only in encoding share an action.
enum class Action : std::uint8_t {
  invalid,
  protocol,
  frame,
  stop,
  none,
  make_true,
  make_false,
  integer,
  decimal_integer,
  long_integer,
  real,
  string,
  quoted_string,
  escaped_string,
  bytes,
  buffer,
  read_only_buffer,
  mark,
  pop,
  pop_mark,
  duplicate,
  get,
  put,
  memoize,
  tuple0,
  tuple1,
  tuple2,
  tuple3,
  tuple,
  empty_list,
  list,
  empty_dict,
  dict,
  empty_set,
  frozen_set,
  append,
  appends,
  add_items,
  set_item,
  set_items,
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

struct Opcode {
  std::uint8_t code = 0;
  std::string_view name;
  Argument argument = Argument::none;
  Action action = Action::invalid;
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
