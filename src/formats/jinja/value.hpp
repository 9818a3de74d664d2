#pragma once

#include <fmt/core.h>

#include <boost/core/noncopyable.hpp>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <variant>

#include "base/text.hpp"

// Python's values, as far as a template can meet them.
namespace ckpt_doctor::jinja {

// Why rendering stopped.
struct Failure {
  enum class Kind {
    refusal,          // by the template's own raise_exception
    error,            // Jinja raises
    forbidden,        // the same, but only in the sandbox of transformers
    unsupported,      // Jinja may go on, and we cannot
    prints_function,  // and with it an address in memory
    over_limit
  };
  Kind kind;
  std::string message;
  std::size_t offset = 0;
};

template <typename... Args>
[[noreturn]] void raise(fmt::format_string<Args...> text, Args&&... args) {
  throw Failure{Failure::Kind::error, fmt::format(text, std::forward<Args>(args)...)};
}
[[noreturn]] void unsupported(std::string_view what);

struct Sequence;
struct Mapping;
struct Function;
struct Arguments;

struct Undefined {
  std::string_view name{};
  bool is_forbidden = false;
};
struct None {};
struct Text {
  std::string_view view;
  bool is_markup = false;  // as `safe` makes it. Adding a plain text to it escapes that.
};

// It points into its Heap, or into the template.
struct Value : std::variant<Undefined, None, bool, std::int64_t, double, Text, Sequence*, Mapping*, Function*> {
  using variant::variant;

  template <typename Type>
  [[nodiscard]] bool is() const {
    return std::holds_alternative<Type>(*this);
  }
  template <typename Type>
  [[nodiscard]] const Type& as() const {
    return std::get<Type>(*this);
  }

  [[nodiscard]] bool is_true() const;
  [[nodiscard]] bool is_whole() const { return is<bool>() || is<std::int64_t>(); }
  [[nodiscard]] bool is_number() const { return is_whole() || is<double>(); }
  [[nodiscard]] const Sequence* indexable() const;  // a list, a tuple or a range
  [[nodiscard]] const Mapping* dictionary() const;
  [[nodiscard]] std::string_view type_name() const;

  // These raise for another type.
  void require_defined() const;
  [[nodiscard]] std::int64_t whole() const;
  [[nodiscard]] double number() const;
  [[nodiscard]] std::string_view plain_text() const;
};

using Values = std::vector<Value>;

struct Sequence {
  enum class Kind { list, tuple, range, view, generator };
  Kind kind;
  Values items;
  bool is_used = false;              // a generator gives its items once
  std::optional<Failure> failure{};  // and raises only when it is used
};

struct Mapping {
  bool is_namespace = false;
  std::vector<std::pair<Value, Value>> entries{};
  std::map<std::string_view, std::size_t> places{};  // of the entries that set_entry added under a text
};

struct Arguments {
  Values listed{};
  std::vector<std::pair<std::string_view, Value>> named{};

  // One value for each parameter, by place or by name. The first `needed` must be there.
  [[nodiscard]] std::vector<std::optional<Value>> bind(std::initializer_list<std::string_view> parameters,
                                                       std::size_t needed = 0) const;
};

// A macro, a method, a built-in function, or `loop`.
struct Function {
  std::function<Value(const Arguments&)> call;
  std::function<Value(std::string_view)> attribute{};
};

// What may be spent on a template, over all of its renderings. Throws Failure past a limit.
class Budget {
 public:
  void spend(std::uint64_t steps);
  void scan(std::uint64_t bytes) { spend(1 + bytes / 16); }

 private:
  std::uint64_t steps_ = 0;
};

// Owns the values of one rendering. Nothing is freed before its end, so a value that holds itself does no harm.
class Heap : boost::noncopyable {
 public:
  explicit Heap(Budget& allowed) : budget(allowed) {}

  Value text(std::string letters, bool is_markup = false);
  Value sequence(Values items, Sequence::Kind kind = Sequence::Kind::list);
  Mapping& mapping();
  Value function(Function function);
  void reserve(std::uint64_t bytes);
  // Adds to a text that is being built, within the limit.
  void append(std::string& text, std::string_view more);

  // Counts towards the limit of depth while it lives.
  class Level : boost::noncopyable {
   public:
    explicit Level(Heap& heap);
    ~Level() { --heap_.depth_; }

   private:
    Heap& heap_;
  };

  Budget& budget;
  // Is told each value other than a text or a number that is turned into text.
  std::function<void(const Value&, std::string_view text)> on_print;

 private:
  std::deque<std::string> texts_;
  std::deque<Sequence> sequences_;
  std::deque<Mapping> mappings_;
  std::deque<Function> functions_;
  std::uint64_t size_ = 0;
  std::uint64_t depth_ = 0;
};

}  // namespace ckpt_doctor::jinja
