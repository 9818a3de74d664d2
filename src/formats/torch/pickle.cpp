#include "formats/torch/pickle.hpp"

#include <memory>
#include <tuple>

#include "base/limits.hpp"
#include "formats/torch/joblib.hpp"
#include "formats/torch/pickle_literals.hpp"

namespace ckpt_doctor::pickle {

namespace {

template <typename Item, typename Make>
Item* spare_or(std::vector<Item*>& spare, Make make) {
  if (spare.empty()) return make();
  Item* item = spare.back();
  spare.pop_back();
  return item;
}

bool is_scalar(const Value& value) { return value.kind() < Kind::tuple; }

}  // namespace

Value Machine::run(Cursor& cursor, Dialect dialect, const FoldRecord& fold_record) {
  stack_.clear();
  marks_.clear();
  memo_.count = 0;
  memo_.values.clear();
  memo_.sparse.clear();
  fold_record_ = fold_record;
  recalls_ = fold_record && dialect == Dialect::python ? std::optional(Recalls(cursor)) : std::nullopt;
  input_size_ = std::max<std::uint64_t>(input_size_, cursor.position() + cursor.remaining());
  frame_end_ = 0;
  while (true) {
    limits::pickle_operations.enforce(++operations_);
    offset_ = cursor.position();
    const auto code = cursor.read<std::uint8_t>();
    const Opcode& opcode = opcode_of(code);
    if (opcode.action == Action::invalid)
      malformed("has the byte 0x{:02x}, no pickle opcode, at offset {}", code, offset_);
    if (!seen_opcodes_[code]) opcodes_.push_back({std::string(opcode.name), offset_});
    seen_opcodes_[code] = true;
    const Operand operand = read_operand(cursor, opcode.argument);
    if (opcode.action == Action::stop) return pop();
    execute(opcode, operand);
    check_frame(cursor, opcode, operand);
    if (dialect == Dialect::joblib && opcode.action == Action::build && top().class_name() == joblib::array_class)
      pass_array(cursor);
  }
}

void Machine::pass_array(Cursor& cursor) {
  if (!joblib::holds_objects(top())) return joblib::skip_content(top(), cursor);
  auto outer = std::tuple(std::move(stack_), std::move(marks_), std::move(memo_), frame_end_);
  run(cursor);
  std::tie(stack_, marks_, memo_, frame_end_) = std::move(outer);
}

// Python's two unpicklers read an argument that crosses a frame's end differently, so such a pickle has no one meaning.
void Machine::check_frame(const Cursor& cursor, const Opcode& opcode, const Operand& operand) {
  if (offset_ < frame_end_ && cursor.position() > frame_end_) {
    malformed("has a pickle opcode that crosses the end of its frame, at offset {}", offset_);
  }
  if (opcode.action == Action::frame)
    frame_end_ = checked_sum(cursor.position(), static_cast<std::uint64_t>(operand.number));
}

void Machine::execute(const Opcode& opcode, const Operand& operand) {
  const auto first_taken = [&] { return opcode.number == to_mark ? pop_mark() : below_top(opcode.number); };
  switch (opcode.action) {
    case Action::invalid:
    case Action::stop:
    case Action::protocol:
    case Action::frame:
      break;
    case Action::constant:
      return push(Value::of_number(opcode.kind, opcode.number));
    case Action::integer:
      return push(Value::of_number(opcode.kind == Kind::real ? Kind::real : Kind::integer, operand.number));
    case Action::decimal_integer:
      return push_integer(decode_decimal(operand.text), operand.text);
    case Action::long_integer:
      return push_integer(decode_twos_complement(operand.text), operand.text);
    case Action::text:
      return push(Value::of_text(opcode.kind, operand.text));
    case Action::quoted_string:
      return push(kept_string(decode_quoted_string(operand.text)));
    case Action::escaped_string:
      return push(kept_string(decode_escaped_string(operand.text)));
    case Action::read_only_buffer:
      return push(pop());
    case Action::mark:
      limits::pickle_stack.enforce(marks_.size() + 1);
      return marks_.push_back(stack_.size());
    case Action::pop:
      return stack_.resize(stack_.size() > floor() ? below_top(1) : pop_mark());
    case Action::pop_mark:
      return stack_.resize(pop_mark());
    case Action::duplicate:
      return push(share_top());
    case Action::get:
      return push(recall(memo_key(opcode, operand)));
    case Action::put:
      return remember(memo_key(opcode, operand));
    case Action::memoize:
      return remember(static_cast<std::int64_t>(memo_.count + memo_.sparse.size()));
    case Action::tuple:
      return gather(Kind::tuple, first_taken());
    case Action::container:
      return gather_container(opcode.kind, first_taken());
    case Action::extend:
      return extend(first_taken(), opcode.kind == Kind::dict);
    case Action::global:
      return push(global(operand.text, operand.second_text));
    case Action::stack_global: {
      const auto name = pop().string();
      const auto module = pop().string();
      // No reader can know a name that the pickle computes while it loads.
      return push(name && module ? global(*module, *name) : global("<computed>", "name"));
    }
    case Action::extension:
      return push(global("<extension>", std::to_string(operand.number)));
    case Action::new_object_with_keywords:
      pop();
      [[fallthrough]];
    case Action::reduce: {
      const Value arguments = pop();
      return push_call(pop(), arguments);
    }
    case Action::instance: {
      const Value callable = global(operand.text, operand.second_text);
      gather(Kind::tuple, pop_mark());
      return push_call(callable, pop());
    }
    case Action::object: {
      gather(Kind::tuple, pop_mark());
      const Value all = pop();
      if (all.items().empty()) malformed("has a pickle that calls nothing, at offset {}", offset_);
      return push_call(all.item(0), Value::of_items(Kind::tuple, {all.payload_.items + 1, all.items().size() - 1}));
    }
    case Action::build: {
      const Value state = pop();
      // Setting the state of a class or function changes no data, but later opcodes must still be seen.
      if (Instance* instance = top().instance()) instance->state = state;
      return;
    }
    case Action::persistent_line:
      push(Value::of_text(Kind::string, operand.text));
      [[fallthrough]];
    case Action::persistent_id:
      return gather_persistent_id();
  }
}

void Machine::push(Value value) {
  limits::pickle_stack.enforce(stack_.size() + 1);
  stack_.push_back(value);
}

Value Machine::pop() {
  const Value value = top();
  stack_.pop_back();
  return value;
}

Value& Machine::top() { return stack_[below_top(1)]; }

std::size_t Machine::below_top(std::size_t count) const {
  if (stack_.size() - floor() < count) malformed("has a pickle that takes from an empty stack, at offset {}", offset_);
  return stack_.size() - count;
}

std::size_t Machine::pop_mark() {
  if (marks_.empty()) malformed("has a pickle that lacks a MARK, at offset {}", offset_);
  const std::size_t mark = marks_.back();
  marks_.pop_back();
  return mark;
}

Value Machine::share_top() {
  Value& value = top();
  value.is_shared_ = true;
  return value;
}

std::optional<std::size_t> Machine::place_in_memo(std::size_t key) const {
  return recalls_ ? recalls_->place_of(key) : key;
}

void Machine::remember(std::int64_t key) {
  if (key < 0) malformed("has a pickle with an invalid memo key, at offset {}", offset_);
  const auto number = static_cast<std::size_t>(key);
  if (number > memo_.count || (number == memo_.count && memo_.sparse.contains(key))) {
    charge(32 * sizeof(Value));  // for the time of an insertion too
    memo_.sparse[key] = share_top();
    return;
  }
  if (number == memo_.count) {
    charge(sizeof(Value));
    ++memo_.count;
  }
  const auto place = place_in_memo(number);
  const Value value = place ? share_top() : top();
  if (place) (*place < memo_.values.size() ? memo_.values[*place] : memo_.values.emplace_back()) = value;
}

Value Machine::recall(std::int64_t key) {
  const auto place = place_in_memo(static_cast<std::size_t>(key));
  if (place && *place < memo_.values.size()) return memo_.values[*place];
  const auto found = memo_.sparse.find(key);
  if (found == memo_.sparse.end()) malformed("has a pickle that recalls what it never stored, at offset {}", offset_);
  return found->second;
}

void Machine::push_integer(std::optional<std::int64_t> number, std::string_view spelling) {
  push(number ? Value::of_number(Kind::integer, *number) : Value::of_text(Kind::big_integer, spelling));
}

// Replaces the stack from `first` up by one immutable sequence.
void Machine::gather(Kind kind, std::size_t first) {
  const std::size_t count = stack_.size() - first;
  charge(count * sizeof(Value));
  const auto allocate = [&] {
    return count == 0 ? nullptr : std::pmr::polymorphic_allocator<Value>(&arena_).allocate(count);
  };
  Value* items = count < spare_tuples_.size() ? spare_or(spare_tuples_.at(count), allocate) : allocate();
  std::uninitialized_copy(stack_.begin() + static_cast<std::ptrdiff_t>(first), stack_.end(), items);
  stack_.resize(first);
  push(Value::of_items(kind, {items, count}));
}

void Machine::gather_container(Kind kind, std::size_t first) {
  charge(sizeof(Object));
  Object* object = spare_or(spare_objects_, [&] { return &objects_.emplace_back(); });
  stack_.insert(stack_.begin() + static_cast<std::ptrdiff_t>(first), Value::of_object(kind, *object));
  extend(first + 1, kind == Kind::dict);
  limits::pickle_stack.enforce(stack_.size());
}

// Moves the stack from `first` up into the container just below it.
void Machine::extend(std::size_t first, bool are_pairs) {
  const std::size_t count = stack_.size() - first;
  if (first <= floor() || (are_pairs && count % 2 != 0))
    malformed("has a pickle with misplaced items, at offset {}", offset_);
  Object* object = stack_[first - 1].object();
  if (object != nullptr && count > 0) {
    make_room(*object, count);
    for (std::size_t place = first; recalls_ && place < stack_.size(); ++place) {
      if (is_lone_record(stack_[place])) fold(stack_[place]);
    }
    object->holds_pairs = are_pairs;
    object->items.insert(object->items.end(), stack_.begin() + static_cast<std::ptrdiff_t>(first), stack_.end());
  }
  stack_.resize(first);
}

void Machine::make_room(Object& object, std::size_t count) {
  const std::size_t old = object.items.capacity();
  if (object.items.size() + count <= old) return;
  const std::size_t capacity = std::max(object.items.size() + count, 2 * old);
  // The old and the new block exist together for a moment, and the allocator adds a header to each.
  charge((capacity + 1) * sizeof(Value));
  object.items.reserve(capacity);
  memory_ -= old * sizeof(Value);
}

void Machine::push_call(Value callable, Value arguments) {
  // Only tuples are taken for arguments, which keeps Value::items from recursing.
  if (arguments.kind() != Kind::tuple) arguments = {};
  Value first = arguments.item(0);
  // A distributed checkpoint's metadata has three of these for every chunk.
  if (callable.global_name() == "torch.Size" && first.kind() == Kind::tuple) {
    first.is_shared_ |= arguments.is_shared_;
    reuse_if_lone_tuple(arguments);
    return push(first);
  }
  charge(sizeof(Instance));
  Instance& instance = *spare_or(spare_instances_, [&] { return &instances_.emplace_back(); });
  instance.callable = callable;
  instance.arguments = arguments;
  // Python 2 pickled an OrderedDict as a call with a list of pairs.
  if (callable.global_name() == "collections.OrderedDict") {
    make_room(instance, 2 * first.items().size());
    for (const Value& pair : first.items()) instance.items.insert(instance.items.end(), {pair.item(0), pair.item(1)});
  }
  push(Value::of_object(Kind::instance, instance));
}

void Machine::gather_persistent_id() {
  gather(Kind::persistent_id, below_top(1));
  charge(sizeof(Value));
  limits::tensor_count.enforce(persistent_ids_.size() + 1);
  persistent_ids_.push_back(top().item(0));
}

Value Machine::global(std::string_view module, std::string_view name) {
  limits::name_size.enforce(module.size() + name.size());
  // Protocols below 3 use the module names of Python 2.
  if (module == "__builtin__") module = "builtins";
  if (module == "copy_reg") module = "copyreg";
  if (is_one_of(module, {"UserDict", "UserList", "UserString"})) module = "collections";
  const auto [known, is_new] = global_names_.insert(std::string(module).append(".").append(name));
  charge(known->size() / 16);  // time, not memory: a long name can be recalled and hashed over and over
  if (is_new) {
    globals_.push_back({*known, offset_});
    limits::pickle_globals.enforce(globals_.size());
  }
  return Value::of_text(Kind::global, *known);
}

Value Machine::kept_string(const std::string& text) {
  charge(text.size());
  char* copy = std::pmr::polymorphic_allocator<char>(&arena_).allocate(text.size() + 1);
  text.copy(copy, text.size());
  return Value::of_text(Kind::string, {copy, text.size()});
}

bool Machine::is_lone_record(Value value) {
  const Value state = value.state();
  if (state.kind() != Kind::dict || value.is_shared_ || state.is_shared_) return false;
  if (value.class_name().empty() || !value.arguments().items().empty() || !value.object()->items.empty()) return false;
  return std::ranges::all_of(state.object()->items, [](const Value& field) {
    return is_scalar(field) || (field.kind() == Kind::tuple && field.items().size() <= limits::tensor_rank.most &&
                                std::ranges::all_of(field.items(), is_scalar));
  });
}

// Nothing is taken off the memory that was charged, which thereby also bounds what the reader keeps.
void Machine::fold(Value& record) {
  const std::optional<Value> folded = fold_record_(record);
  if (!folded) return;
  Object* state = record.state().object();
  for (const Value& field : state->items) reuse_if_lone_tuple(field);
  *spare_objects_.emplace_back(state) = {};
  *spare_instances_.emplace_back(record.instance()) = {};
  record = *folded;
}

void Machine::reuse_if_lone_tuple(Value value) {
  if (!recalls_ || value.kind() != Kind::tuple || value.is_shared_) return;
  if (value.size_ > 0 && value.size_ < spare_tuples_.size())
    spare_tuples_.at(value.size_).push_back(value.payload_.items);
}

void Machine::charge(std::uint64_t bytes) { limits::pickle_memory.enforce(input_size_ + (memory_ += bytes)); }

}  // namespace ckpt_doctor::pickle
