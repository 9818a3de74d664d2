#include "analysis/architecture/expression.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "analysis/architecture/table.hpp"

namespace ckpt_doctor::architecture {
namespace {

using Kind = Expression::Kind;

struct Form {
  std::string_view name;
  Kind kind;
  std::size_t fewest_arguments;
  std::size_t bound_variables = 0;
};

constexpr Form special_forms[] = {
    {"list", Kind::list, 0},        {"dict", Kind::dict, 0},
    {"if", Kind::choice, 3},        {"and", Kind::both, 2},
    {"or", Kind::either, 2},        {"get", Kind::get, 2},
    {"has", Kind::has, 2},          {"put", Kind::put, 3},
    {"map", Kind::map, 3, 1},       {"fold", Kind::fold, 5, 2},
    {"config", Kind::config, 2},    {"typed", Kind::config_of_type, 1},
    {"class", Kind::class_name, 1}, {"fields", Kind::fields, 1},
    {"for", Kind::loop_step, 1},    {"when", Kind::condition_step, 1},
};

[[noreturn]] void reject_syntax(std::string_view text) {
  throw BrokenTable(fmt::format("the table has a malformed expression at '{}'", text));
}

std::string_view take_word(std::string_view& text) {
  const std::size_t end = text.starts_with('"') ? text.find('"', 1) + 1 : text.find_first_of(" )]");
  const std::string_view word = text.substr(0, end);
  if (word.empty()) reject_syntax(text);
  text.remove_prefix(word.size());
  return word;
}

template <typename Number>
bool parse_number(std::string_view word, Number& number) {
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
  return error == std::errc() && end == word.data() + word.size();
}

}  // namespace

const Expression& ExpressionParser::parse(std::string_view text) { return *next(text); }

std::vector<const Expression*> ExpressionParser::parse_all(std::string_view text) {
  std::vector<const Expression*> expressions;
  while (!text.empty()) expressions.push_back(next(text));
  return expressions;
}

const Expression* ExpressionParser::next(std::string_view& text) {
  if (text.starts_with(' ')) text.remove_prefix(1);
  if (text.starts_with('[') || text.starts_with('(')) {
    const bool is_list = text.front() == '[';
    text.remove_prefix(1);
    const std::string_view name = is_list ? "list" : take_word(text);
    return compound(name, text, is_list ? ']' : ')');
  }
  return atom(take_word(text));
}

const Expression* ExpressionParser::compound(std::string_view name, std::string_view& text, char closer) {
  Expression node;
  while (!text.starts_with(closer)) {
    node.arguments.push_back(next(text));
    node.free_variables |= node.arguments.back()->free_variables;
  }
  text.remove_prefix(1);
  const Form* form = std::find_if(std::begin(special_forms), std::end(special_forms),
                                  [&](const Form& candidate) { return candidate.name == name; });
  if (form != std::end(special_forms) && node.arguments.size() >= form->fewest_arguments) {
    node.kind = form->kind;
    for (std::size_t at = 0; at < form->bound_variables; ++at) {
      node.free_variables &= ~node.arguments[at]->free_variables;
    }
  } else if (const FunctionInfo* info = find_function(name); info && info->arity == node.arguments.size()) {
    node.kind = Kind::function;
    node.function = info->function;
  } else {
    reject_syntax(name);
  }
  return &nodes_.emplace_back(std::move(node));
}

const Expression* ExpressionParser::leaf(Kind kind, Value constant) {
  Expression& node = nodes_.emplace_back();
  node.kind = kind;
  node.constant = constant;
  return &node;
}

const Expression* ExpressionParser::atom(std::string_view word) {
  if (word.starts_with('"')) return leaf(Kind::constant, {word.substr(1, word.size() - 2)});
  if (word == "true" || word == "false") return leaf(Kind::constant, {word == "true"});
  if (word == "null") return leaf(Kind::constant, {nullptr});
  if (word == "absent") return leaf(Kind::constant, {Absent{}});
  if (word == "?") return leaf(Kind::constant);
  if (word == "self" || word == "raw") return leaf(word == "self" ? Kind::self : Kind::raw);
  if (std::int64_t integer = 0; parse_number(word, integer)) return leaf(Kind::constant, {integer});
  if (double real = 0; word.find_first_of("-0123456789") == 0 && parse_number(word, real)) {
    return leaf(Kind::constant, {real});
  }

  // Equal words share a node, and with it the result that the evaluator remembers.
  if (const auto known = atoms_.find(word); known != atoms_.end()) return known->second;
  if (word.starts_with('#')) {
    const Expression* shared = &parse(shared_record(word).at(0)[0]);
    return atoms_[word] = shared;
  }
  Expression node;
  if (word.starts_with('$')) {
    if (!parse_number(word.substr(1), node.variable) || node.variable >= max_variables) reject_syntax(word);
    node.kind = Kind::variable;
    node.free_variables = std::uint32_t{1} << node.variable;
  } else {
    const std::size_t dot = word.rfind('.');
    node.kind = Kind::get;
    node.arguments = {dot == std::string_view::npos ? leaf(Kind::self) : atom(word.substr(0, dot)),
                      leaf(Kind::constant, {word.substr(dot + 1)})};
  }
  return atoms_[word] = &nodes_.emplace_back(std::move(node));
}

}  // namespace ckpt_doctor::architecture
