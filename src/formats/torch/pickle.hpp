#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory_resource>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "base/cursor.hpp"
#include "base/limits.hpp"
#include "formats/torch/pickle_opcodes.hpp"
#include "formats/torch/pickle_recalls.hpp"
#include "formats/torch/pickle_value.hpp"
#include "model/weight_file.hpp"

namespace ckpt_doctor::pickle {

enum class Dialect { python, joblib };

// Lets the reader of a pickle with a million small objects keep each in a form of its own. It is offered every record
// that the pickle puts into a container and never refers to again. A record is an instance whose attributes are only
// numbers, text and short tuples of those. The result, if any, stands for it, and its objects and tuples are reused.
using FoldRecord = std::function<std::optional<Value>(Value record)>;

// Runs pickles of protocols 0 to 5 on a model of Python's stack and memo. It imports and calls nothing.
class Machine {
 public:
  // Runs one pickle from the cursor and leaves the cursor after it. Throws FormatError; the opcodes and globals seen
  // until then stay on record, since a loader would have acted on them.
  Value run(Cursor& cursor, Dialect dialect = Dialect::python, const FoldRecord& fold_record = {});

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

  Value share_top();
  [[nodiscard]] std::optional<std::size_t> place_in_memo(std::size_t key) const;
  void remember(std::int64_t key);
  Value recall(std::int64_t key);

  void push_integer(std::optional<std::int64_t> number, std::string_view spelling);
  void gather(Value::Kind kind, std::size_t first);
  void gather_container(Value::Kind kind, std::size_t first);
  void extend(std::size_t first, bool are_pairs);
  void make_room(Object& object, std::size_t count);
  void push_call(Value callable, Value arguments);
  void gather_persistent_id();
  Value global(std::string_view module, std::string_view name);
  Value kept_string(const std::string& text);
  void charge(std::uint64_t bytes);

  static bool is_lone_record(Value value);
  void fold(Value& record);
  void reuse_if_lone_tuple(Value value);

  // Picklers number it from 0 without gaps.
  struct Memo {
    std::size_t count = 0;                 // of such keys
    std::deque<Value> values;              // of all those, or only of the recalled ones
    std::map<std::int64_t, Value> sparse;  // not hashed, since a file could choose keys that collide
  };

  std::deque<Value> stack_;
  std::vector<std::size_t> marks_;
  Memo memo_;
  FoldRecord fold_record_;
  std::optional<Recalls> recalls_;  // set while records are folded
  std::size_t offset_ = 0;
  std::size_t frame_end_ = 0;

  std::pmr::monotonic_buffer_resource arena_;
  std::deque<Object> objects_;
  std::deque<Instance> instances_;
  std::vector<Object*> spare_objects_;
  std::vector<Instance*> spare_instances_;
  std::array<std::vector<Value*>, limits::tensor_rank.most + 1> spare_tuples_;  // by size
  std::unordered_set<std::string> global_names_;
  std::uint64_t operations_ = 0;
  std::uint64_t memory_ = 0;
  std::uint64_t input_size_ = 0;

  std::bitset<256> seen_opcodes_;
  std::vector<PickleUse> opcodes_;
  std::vector<PickleUse> globals_;
  std::deque<Value> persistent_ids_;
};

}  // namespace ckpt_doctor::pickle
