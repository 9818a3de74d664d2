#pragma once

#include <bitset>
#include <cstdint>
#include <deque>
#include <map>
#include <memory_resource>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "base/cursor.hpp"
#include "formats/torch/pickle_opcodes.hpp"
#include "formats/torch/pickle_value.hpp"
#include "model/weight_file.hpp"

namespace ckpt_doctor::pickle {

enum class Dialect { python, joblib };

// Runs pickles of protocols 0 to 5 on a model of Python's stack and memo. It imports and calls nothing.
class Machine {
 public:
  // Runs one pickle from the cursor and leaves the cursor after it. Throws FormatError; the opcodes and globals seen
  // until then stay on record, since a loader would have acted on them.
  Value run(Cursor& cursor, Dialect dialect = Dialect::python);

  [[nodiscard]] const std::vector<PickleUse>& opcodes() const { return opcodes_; }
  [[nodiscard]] const std::vector<PickleUse>& globals() const { return globals_; }
  [[nodiscard]] const std::deque<Value>& persistent_ids() const { return persistent_ids_; }

 private:
  void execute(const Opcode& opcode, const Operand& operand);
  void pass_array(Cursor& cursor);
  void check_frame(const Cursor& cursor, const Opcode& opcode, const Operand& operand);

  void push(Value value);
  Value pop();
  Value& top();
  [[nodiscard]] std::size_t floor() const { return marks_.empty() ? 0 : marks_.back(); }
  std::size_t pop_mark();
  [[nodiscard]] std::size_t below_top(std::size_t count) const;

  void remember(std::int64_t key);
  Value recall(std::int64_t key);

  void push_integer(std::optional<std::int64_t> number, std::string_view spelling);
  void fold(Value::Kind kind, std::size_t first);
  void fold_container(Value::Kind kind, std::size_t first);
  void extend(std::size_t first, bool are_pairs);
  void make_room(Object& object, std::size_t count);
  void push_call(Value callable, Value arguments);
  void fold_persistent_id();
  Value global(std::string_view module, std::string_view name);
  Value kept_string(const std::string& text);
  void charge(std::uint64_t bytes);

  std::deque<Value> stack_;
  std::vector<std::size_t> marks_;
  std::deque<Value> memo_;                     // picklers number it from 0 without gaps; other keys go below
  std::map<std::int64_t, Value> sparse_memo_;  // not hashed, since a file could choose keys that collide
  std::size_t offset_ = 0;
  std::size_t frame_end_ = 0;

  std::pmr::monotonic_buffer_resource arena_;
  std::deque<Object> objects_;
  std::deque<Instance> instances_;
  std::unordered_set<std::string> global_names_;
  std::uint64_t operations_ = 0;
  std::uint64_t memory_ = 0;
  std::uint64_t input_size_ = 0;

  std::bitset<256> seen_opcodes_;
  std::vector<PickleUse> opcodes_;
  std::vector<PickleUse> globals_;
  std::deque<Value> persistent_ids_;
};

// Stands for a global whose name the pickle computes while it loads, so that no reader can know it.
inline constexpr std::string_view computed_global = "<computed>.name";

}  // namespace ckpt_doctor::pickle
