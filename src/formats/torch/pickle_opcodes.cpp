#include "formats/torch/pickle_opcodes.hpp"

#include <array>

#include "formats/torch/pickle_literals.hpp"

namespace ckpt_doctor::pickle {
namespace {

constexpr auto all_opcodes = std::to_array<Opcode>({
    {'(', "MARK", Argument::none, Action::mark},
    {'.', "STOP", Argument::none, Action::stop},
    {'0', "POP", Argument::none, Action::pop},
    {'1', "POP_MARK", Argument::none, Action::pop_mark},
    {'2', "DUP", Argument::none, Action::duplicate},
    {'F', "FLOAT", Argument::line, Action::constant, Kind::real},
    {'I', "INT", Argument::line, Action::decimal_integer},
    {'J', "BININT", Argument::i32, Action::integer},
    {'K', "BININT1", Argument::u8, Action::integer},
    {'L', "LONG", Argument::line, Action::decimal_integer},
    {'M', "BININT2", Argument::u16, Action::integer},
    {'N', "NONE", Argument::none, Action::constant, Kind::none},
    {'P', "PERSID", Argument::line, Action::persistent_line},
    {'Q', "BINPERSID", Argument::none, Action::persistent_id},
    {'R', "REDUCE", Argument::none, Action::reduce},
    {'S', "STRING", Argument::line, Action::quoted_string},
    {'T', "BINSTRING", Argument::bytes_u32, Action::text, Kind::string},
    {'U', "SHORT_BINSTRING", Argument::bytes_u8, Action::text, Kind::string},
    {'V', "UNICODE", Argument::line, Action::escaped_string},
    {'X', "BINUNICODE", Argument::bytes_u32, Action::text, Kind::string},
    {'a', "APPEND", Argument::none, Action::extend, Kind::list, 1},
    {'b', "BUILD", Argument::none, Action::build},
    {'c', "GLOBAL", Argument::two_lines, Action::global},
    {'d', "DICT", Argument::none, Action::container, Kind::dict, to_mark},
    {'}', "EMPTY_DICT", Argument::none, Action::container, Kind::dict},
    {'e', "APPENDS", Argument::none, Action::extend, Kind::list, to_mark},
    {'g', "GET", Argument::line, Action::get},
    {'h', "BINGET", Argument::u8, Action::get},
    {'i', "INST", Argument::two_lines, Action::instance},
    {'j', "LONG_BINGET", Argument::u32, Action::get},
    {'l', "LIST", Argument::none, Action::container, Kind::list, to_mark},
    {']', "EMPTY_LIST", Argument::none, Action::container, Kind::list},
    {'o', "OBJ", Argument::none, Action::object},
    {'p', "PUT", Argument::line, Action::put},
    {'q', "BINPUT", Argument::u8, Action::put},
    {'r', "LONG_BINPUT", Argument::u32, Action::put},
    {'s', "SETITEM", Argument::none, Action::extend, Kind::dict, 2},
    {'t', "TUPLE", Argument::none, Action::tuple, Kind::tuple, to_mark},
    {')', "EMPTY_TUPLE", Argument::none, Action::tuple, Kind::tuple, 0},
    {'u', "SETITEMS", Argument::none, Action::extend, Kind::dict, to_mark},
    {'G', "BINFLOAT", Argument::u64, Action::integer, Kind::real},
    {0x80, "PROTO", Argument::u8, Action::protocol},
    {0x81, "NEWOBJ", Argument::none, Action::reduce},
    {0x82, "EXT1", Argument::u8, Action::extension},
    {0x83, "EXT2", Argument::u16, Action::extension},
    {0x84, "EXT4", Argument::i32, Action::extension},
    {0x85, "TUPLE1", Argument::none, Action::tuple, Kind::tuple, 1},
    {0x86, "TUPLE2", Argument::none, Action::tuple, Kind::tuple, 2},
    {0x87, "TUPLE3", Argument::none, Action::tuple, Kind::tuple, 3},
    {0x88, "NEWTRUE", Argument::none, Action::constant, Kind::boolean, 1},
    {0x89, "NEWFALSE", Argument::none, Action::constant, Kind::boolean, 0},
    {0x8a, "LONG1", Argument::bytes_u8, Action::long_integer},
    {0x8b, "LONG4", Argument::bytes_u32, Action::long_integer},
    {'B', "BINBYTES", Argument::bytes_u32, Action::text, Kind::bytes},
    {'C', "SHORT_BINBYTES", Argument::bytes_u8, Action::text, Kind::bytes},
    {0x8c, "SHORT_BINUNICODE", Argument::bytes_u8, Action::text, Kind::string},
    {0x8d, "BINUNICODE8", Argument::bytes_u64, Action::text, Kind::string},
    {0x8e, "BINBYTES8", Argument::bytes_u64, Action::text, Kind::bytes},
    {0x8f, "EMPTY_SET", Argument::none, Action::container, Kind::set},
    {0x90, "ADDITEMS", Argument::none, Action::extend, Kind::set, to_mark},
    {0x91, "FROZENSET", Argument::none, Action::container, Kind::set, to_mark},
    {0x92, "NEWOBJ_EX", Argument::none, Action::new_object_with_keywords},
    {0x93, "STACK_GLOBAL", Argument::none, Action::stack_global},
    {0x94, "MEMOIZE", Argument::none, Action::memoize},
    {0x95, "FRAME", Argument::u64, Action::frame},
    {0x96, "BYTEARRAY8", Argument::bytes_u64, Action::text, Kind::bytes},
    {0x97, "NEXT_BUFFER", Argument::none, Action::text, Kind::bytes},
    {0x98, "READONLY_BUFFER", Argument::none, Action::read_only_buffer},
});

constexpr auto opcodes_by_code = [] {
  std::array<Opcode, 256> table{};
  for (const Opcode& opcode : all_opcodes) table.at(opcode.code) = opcode;
  return table;
}();

}  // namespace

const Opcode& opcode_of(std::uint8_t code) { return opcodes_by_code.at(code); }

Operand read_operand(Cursor& cursor, Argument argument) {
  switch (argument) {
    case Argument::none:
      return {};
    case Argument::line:
      return {0, cursor.line(), {}};
    case Argument::two_lines:
      return {0, cursor.line(), cursor.line()};
    case Argument::u8:
      return {cursor.read<std::uint8_t>(), {}, {}};
    case Argument::u16:
      return {cursor.read<std::uint16_t>(), {}, {}};
    case Argument::i32:
      return {cursor.read<std::int32_t>(), {}, {}};
    case Argument::u32:
      return {cursor.read<std::uint32_t>(), {}, {}};
    case Argument::u64:
      return {cursor.read<std::int64_t>(), {}, {}};
    case Argument::bytes_u8:
      return {0, cursor.take(cursor.read<std::uint8_t>()), {}};
    case Argument::bytes_u32:
      return {0, cursor.take(cursor.read<std::uint32_t>()), {}};
    case Argument::bytes_u64:
      return {0, cursor.take(cursor.read<std::uint64_t>()), {}};
  }
  return {};
}

std::int64_t memo_key(const Opcode& opcode, const Operand& operand) {
  return opcode.argument == Argument::line ? decode_decimal(operand.text).value_or(-1) : operand.number;
}

}  // namespace ckpt_doctor::pickle
