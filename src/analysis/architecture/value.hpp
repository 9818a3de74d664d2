#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

// The values that the table's expressions compute. They behave as Python's do.
namespace ckpt_doctor::architecture {

struct Value;
struct Dict;
struct Config;
using List = std::vector<Value>;

struct Unknown {};  // the generator could not follow the code that computes this
struct Absent {};   // a key that is not there

struct Value {
  std::variant<Unknown, Absent, std::nullptr_t, bool, std::int64_t, double, std::string_view, const List*, const Dict*,
               Config*>
      data;
  const std::string* origin = nullptr;  // the JSON pointer that it was read from, unchanged

  template <typename T>
  bool is() const {
    return std::holds_alternative<T>(data);
  }
  bool is_integer() const { return is<std::int64_t>() || is<bool>(); }
  bool is_number() const { return is_integer() || is<double>(); }

  // These throw Undecidable for a value of another kind.
  std::int64_t integer() const;
  double number() const;
  std::string_view text() const;
  const List& list() const;
  const Dict& dict() const;
  Config& config() const;
  [[noreturn]] void reject(std::string_view wanted) const;
};

// An object of config.json, which is never copied, and changes laid over it. Later changes win.
struct Dict {
  const nlohmann::json* object = nullptr;
  std::string pointer;
  std::vector<std::pair<Value, Value>> changes;
};

// Owns what values point to, and bounds the work and memory that a config can demand.
class Heap {
 public:
  Value keep(List list);
  Value keep(Dict dict);
  Value keep(std::string text);
  const std::string* keep_pointer(std::string pointer);

  void spend(std::size_t steps);
  // Throws unless a list may have this many items.
  static std::size_t list_size(std::int64_t count);

  Value from_json(const nlohmann::json& json, std::string pointer, int depth = 0);
  Value find(const Dict& dict, const Value& key);  // Absent if it is not there
  std::vector<Value> keys(const Dict& dict);
  bool equal(const Value& left, const Value& right);
  bool is_true(const Value& value);

 private:
  std::deque<List> lists_;
  std::deque<Dict> dicts_;
  std::deque<std::string> texts_;
  std::size_t spent_ = 0;
};

}  // namespace ckpt_doctor::architecture
