#include "formats/jinja/render.hpp"

#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "formats/jinja/evaluator.hpp"

namespace ckpt_doctor::jinja {
namespace {

Value value_of(Heap& heap, const nlohmann::ordered_json& json) {
  if (json.is_string()) return Text{json.get_ref<const std::string&>()};
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number()) return json.is_number_float() ? Value(json.get<double>()) : Value(json.get<std::int64_t>());
  if (json.is_array()) return heap.sequence(transformed(json, [&](const auto& item) { return value_of(heap, item); }));
  if (json.is_null()) return None();
  Mapping& mapping = heap.mapping();
  for (auto entry = json.begin(); entry != json.end(); ++entry)
    mapping.entries.emplace_back(Text{entry.key()}, value_of(heap, *entry));
  return &mapping;
}

// The variables that a part of a block reads or sets in that block itself.
void add_names(const Node& node, std::set<std::string_view>& names) {
  if (node.kind == Node::Kind::name || node.kind == Node::Kind::macro) names.insert(node.text);
  if (node.kind == Node::Kind::loop || node.kind == Node::Kind::call_block) return add_names(node.parts[1], names);
  if (node.kind == Node::Kind::capture) return add_names(node.parts[node.parts[0].is_absent() ? 1 : 0], names);
  for (const Node& part : node.parts) {
    if (node.kind == Node::Kind::scope && part.kind == Node::Kind::assignment) add_names(part.parts[1], names);
    if (node.kind != Node::Kind::scope && node.kind != Node::Kind::macro) add_names(part, names);
  }
}

bool sets_a_name(const Node& statement) {
  return (statement.kind == Node::Kind::assignment || statement.kind == Node::Kind::capture) &&
         statement.parts[0].kind == Node::Kind::name;
}

class Renderer : Evaluator {
 public:
  Renderer(Heap& owner, Rendering& result) : Evaluator(owner), result_(result), out_(&result.text) {
    heap.on_print = [this](const Value& value, std::string_view text) {
      constexpr std::size_t most = 64;
      if (value.is<Undefined>()) text = value.as<Undefined>().name;
      if (!text.empty() && result_.printed.size() < most)
        result_.printed.push_back({value.type_name(), std::string(text.substr(0, 200)), offset});
    };
  }

  void run_all(const Node& root, const nlohmann::ordered_json& variables) {
    try {
      Scope& scope = new_scope(nullptr);
      for (const auto& [name, value] : value_of(heap, variables).dictionary()->entries)
        set(scope, name.plain_text(), value);
      given_ = &scope;
      run_in_own_scope(root, new_scope(given_));
    } catch (Failure& failure) {
      failure.offset = offset;
      result_.failure = std::move(failure);
    }
  }

 private:
  enum class Flow { on, next_item, out_of_loop };

  // A loop's condition is tested only when an item is asked for, since the body may have changed the answer.
  struct Loop {
    Values source;
    std::function<bool(const Value&)> accepts;
    std::int64_t depth = 0;
    Values accepted{};
    std::size_t tested = 0;
    std::size_t index = 0;

    bool has(std::size_t place) {
      while (accepted.size() <= place && tested < source.size()) {
        const Value item = source[tested++];
        if (accepts(item)) accepted.push_back(item);
      }
      return place < accepted.size();
    }
  };

  struct Names {
    std::set<std::string_view> all;
    std::set<std::string_view> set_first;  // before the block itself reads them
  };

  const Names& names_in(const Node& body) {
    const auto [known, is_new] = names_.try_emplace(&body);
    Names& names = known->second;
    for (const Node& statement : is_new ? std::span(body.parts) : std::span<const Node>()) {
      if (statement.kind == Node::Kind::assignment) add_names(statement.parts[1], names.all);
      if (sets_a_name(statement) && !names.all.contains(statement.parts[0].text))
        names.set_first.insert(statement.parts[0].text);
      add_names(statement, names.all);
    }
    return names;
  }

  // If the first thing that a block does with a given variable is to set it, and no block around it uses the variable,
  // then loops and macros before that do not see it.
  Flow run_in_own_scope(const Node& body, Scope& scope) {
    scope.body = &body;
    heap.budget.scan(body.parts.size() * 8);
    for (const Node& statement : body.parts) {
      if (!sets_a_name(statement)) continue;
      const std::string_view name = statement.parts[0].text;
      bool is_hidden = given_->has(name) && names_in(body).set_first.contains(name);
      for (const Scope* level = &scope; is_hidden && level != given_; level = level->outer) {
        heap.budget.scan(8 + level->variables.size() * 2);
        is_hidden = !level->has(name) && (level == &scope || !names_in(*level->body).all.contains(name));
      }
      if (is_hidden) set(scope, name, Undefined{name});
    }
    return run(body, scope);
  }

  void print(std::string_view text, std::size_t origin) {
    if (out_ == &result_.text && !text.empty()) result_.origins.emplace_back(out_->size(), origin);
    heap.append(*out_, text);
  }

  template <typename Write>
  Value captured(Write write) {
    std::string text;
    std::string* outer = std::exchange(out_, &text);
    try {
      write();
    } catch (const Failure&) {
      out_ = outer;
      throw;
    }
    out_ = outer;
    return heap.text(std::move(text));
  }

  void assign(const Node& target, const Value& value, Scope& scope) {
    if (target.kind == Node::Kind::name) return set(scope, target.text, value);
    if (target.kind == Node::Kind::attribute) {
      const Value owner = evaluate(target.parts[0], scope);
      if (!owner.is<Mapping*>() || owner.dictionary() != nullptr)
        raise("`{}` is no namespace", target.parts[0].text.substr(0, 40));
      return set_entry(heap, *owner.as<Mapping*>(), Text{target.text}, value);
    }
    offset = target.offset;
    const Values items = items_of(heap, value);
    if (items.size() != target.parts.size()) raise("{} values do not fit {} names", items.size(), target.parts.size());
    for (std::size_t place = 0; place < items.size(); ++place) assign(target.parts[place], items[place], scope);
  }

  Value loop_attribute(Loop& loop, std::string_view name) {
    const auto index = static_cast<std::int64_t>(loop.index);
    if (name == "index" || name == "index0") return index + (name == "index" ? 1 : 0);
    if (name == "first") return index == 0;
    if (name == "last") return !loop.has(loop.index + 1);
    if (name == "previtem") return index > 0 ? loop.accepted[loop.index - 1] : Undefined{name};
    if (name == "nextitem") return loop.has(loop.index + 1) ? loop.accepted[loop.index + 1] : Undefined{name};
    if (name == "depth" || name == "depth0") return loop.depth + (name == "depth" ? 1 : 0);
    if (name == "cycle" || name == "changed") unsupported(fmt::format("`loop.{}`", name));
    if (!is_one_of(name, {"length", "revindex", "revindex0"})) return Undefined{name};
    loop.has(SIZE_MAX - 1);
    return std::ssize(loop.accepted) - (name == "length" ? 0 : index) - (name == "revindex0" ? 1 : 0);
  }

  Flow run_loop(const Node& node, const Value& items, const Scope& scope, std::int64_t depth) {
    const auto accepts = [this, &node, &scope](const Value& item) {
      if (node.parts[2].is_absent()) return true;
      Scope& own = new_scope(&scope);
      assign(node.parts[0], item, own);
      return evaluate(node.parts[2], own).is_true();
    };
    const auto recurse = [this, &node, &scope, depth](const Arguments& arguments) {
      if (node.text.empty()) raise("the loop is not recursive");
      return captured([&] { run_loop(node, arguments.bind({"iterable"}, 1)[0].value_or(None()), scope, depth + 1); });
    };
    Loop& loop = loops_.emplace_back(Loop{items_of(heap, items), accepts, depth});
    heap.reserve(sizeof(Loop) + 2 * loop.source.size() * sizeof(Value));
    const Value state =
        heap.function({recurse, [this, &loop](std::string_view name) { return loop_attribute(loop, name); }});
    bool has_ended_a_round = false;
    for (std::size_t place = 0; loop.has(place); ++place) {
      loop.index = place;
      Scope& own = new_scope(&scope);
      assign(node.parts[0], loop.accepted[place], own);
      set(own, "loop", state);
      const Flow flow = run_in_own_scope(node.parts[3], own);
      has_ended_a_round = has_ended_a_round || flow == Flow::on;
      if (flow == Flow::out_of_loop) break;
    }
    return has_ended_a_round ? Flow::on : run_in_own_scope(node.parts[4], new_scope(&scope));
  }

  bool mentions(const Node& macro, std::string_view name) {
    const auto [known, is_new] = mentioned_.try_emplace({&macro, name});
    if (is_new) known->second = macro.parts[1].mentions(name);
    return known->second;
  }

  Value call_macro(const Node& macro, const Scope& scope, Arguments arguments) {
    const std::vector<Node>& parameters = macro.parts[0].parts;
    Scope& own = new_scope(&scope);
    std::vector<const Node*> defaulted;
    for (std::size_t place = 0; place < parameters.size(); ++place) {
      const std::string& name = parameters[place].text;
      heap.budget.spend(arguments.named.size());
      const auto named = std::ranges::find(arguments.named, name, [](const auto& entry) { return entry.first; });
      const bool is_named = place >= arguments.listed.size() && named != arguments.named.end();
      set(own, name,
          place < arguments.listed.size() ? arguments.listed[place]
          : is_named                      ? named->second
                                          : Undefined{name});
      if (is_named) arguments.named.erase(named);
      if (!is_named && place >= arguments.listed.size() && !parameters[place].parts[0].is_absent())
        defaulted.push_back(&parameters[place]);
    }
    bind_the_rest(macro, std::move(arguments), own);
    for (const Node* parameter : defaulted) set(own, parameter->text, evaluate(parameter->parts[0], own));
    return captured([&] { run_in_own_scope(macro.parts[1], own); });
  }

  // A macro takes further arguments only if its body names them.
  void bind_the_rest(const Node& macro, Arguments arguments, Scope& scope) {
    const auto count = std::min(std::ssize(macro.parts[0].parts), std::ssize(arguments.listed));
    const auto takes = [&](std::string_view name) {
      if (mentions(macro, name) && std::ranges::count(macro.parts[0].parts, name, &Node::text) > 0)
        unsupported("such a name for a parameter");
      return mentions(macro, name);
    };
    Mapping& others = heap.mapping();
    if (takes("caller")) set(scope, "caller", Undefined{"caller"});
    for (const auto& [name, value] : arguments.named) {
      if (name == "caller" && takes(name))
        set(scope, name, value);
      else
        set_entry(heap, others, Text{name}, value);
    }
    if (takes("kwargs")) set(scope, "kwargs", &others);
    if (takes("varargs"))
      set(scope, "varargs",
          heap.sequence({arguments.listed.begin() + count, arguments.listed.end()}, Sequence::Kind::tuple));
    if ((!others.entries.empty() && !takes("kwargs")) || (count < std::ssize(arguments.listed) && !takes("varargs")))
      raise("the macro `{}` does not take those arguments", macro.text.substr(0, 40));
  }

  Value macro_in(const Node& macro, const Scope& scope) {
    return heap.function(
        {[this, &macro, &scope](const Arguments& arguments) { return call_macro(macro, scope, arguments); }});
  }

  Flow run_capture(const Node& node, Scope& scope) {
    Flow flow = Flow::on;
    Scope& own = new_scope(&scope);
    const Value text = captured([&] { flow = run_in_own_scope(node.parts[2], own); });
    if (flow != Flow::on) return flow;
    const Value value = apply_steps(text, node.parts[1].parts, own);
    if (!node.parts[0].is_absent())
      assign(node.parts[0], value, scope);
    else
      print(value.is<Text>() ? value.as<Text>().view : value.plain_text(), node.offset);
    return flow;
  }

  Flow run_block(const Node& node, Scope& scope) {
    const std::vector<Node>& parts = node.parts;
    if (node.kind == Node::Kind::loop) return run_loop(node, evaluate(parts[1], scope), scope, 0);
    if (node.kind == Node::Kind::capture) return run_capture(node, scope);
    if (node.kind == Node::Kind::scope) {
      Scope& own = new_scope(&scope);
      for (const Node& part : std::span(parts).first(parts.size() - 1))
        assign(part.parts[0], evaluate(part.parts[1], scope), own);
      return run_in_own_scope(parts.back(), own);
    }
    for (std::size_t at = 0; at < parts.size(); at += 2) {
      if (at + 1 == parts.size()) return run(parts[at], scope);
      if (evaluate(parts[at], scope).is_true()) return run(parts[at + 1], scope);
    }
    return Flow::on;
  }

  void run_simple(const Node& node, Scope& scope) {
    if (node.kind == Node::Kind::text) print(node.text, node.offset);
    if (node.kind == Node::Kind::assignment) assign(node.parts[0], evaluate(node.parts[1], scope), scope);
    if (node.kind == Node::Kind::macro) set(scope, node.text, macro_in(node, scope));
    if (node.kind == Node::Kind::unsupported) unsupported(node.text);
    if (node.kind == Node::Kind::other_template) raise("`{}` cannot reach another template", node.text);
    if (node.kind == Node::Kind::call_block) {
      const Value caller = macro_in(node.parts[0], scope);
      const std::span<const Node> steps = node.parts[1].parts;
      print(apply_steps(evaluate(steps[0], scope), steps.subspan(1), scope, &caller).plain_text(), node.offset);
    }
    if (node.kind != Node::Kind::output) return;
    for (const Node& part : node.parts) print(text_of(heap, evaluate(part, scope)), node.offset);
  }

  Flow run(const Node& body, Scope& scope) {
    const Heap::Level level(heap);
    for (const Node& node : body.parts) {
      heap.budget.spend(1);
      offset = node.offset;
      if (node.kind == Node::Kind::jump) return node.text == "break" ? Flow::out_of_loop : Flow::next_item;
      const auto blocks = {Node::Kind::branches, Node::Kind::loop, Node::Kind::capture, Node::Kind::scope};
      if (!contains(blocks, node.kind)) {
        run_simple(node, scope);
      } else if (const Flow flow = run_block(node, scope); flow != Flow::on) {
        return flow;
      }
    }
    return Flow::on;
  }

  Rendering& result_;
  std::string* out_;
  const Scope* given_ = nullptr;
  std::map<const Node*, Names> names_;
  std::deque<Loop> loops_;  // `loop` may outlive its block
  std::map<std::pair<const Node*, std::string_view>, bool> mentioned_;
};

}  // namespace

std::size_t Rendering::origin_of(std::size_t place) const {
  const auto after = std::ranges::upper_bound(origins, place, {}, [](const auto& piece) { return piece.first; });
  return after == origins.begin() ? 0 : std::prev(after)->second;
}

Rendering render(const Node& root, const nlohmann::ordered_json& variables, Budget& budget) {
  Rendering result;
  Heap heap(budget);
  Renderer(heap, result).run_all(root, variables);
  return result;
}

}  // namespace ckpt_doctor::jinja
