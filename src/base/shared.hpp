#pragma once

#include <memory>
#include <utility>

namespace ckpt_doctor {

// A value that its copies share until one of them is changed.
template <typename Value>
class Shared {
 public:
  Shared() = default;
  explicit Shared(Value value) : value_(std::make_shared<Value>(std::move(value))) {}

  const Value& operator*() const { return value_ ? *value_ : empty(); }
  const Value* operator->() const { return &**this; }

  // Valid until this is next copied.
  Value& edit() {
    if (value_.use_count() != 1) value_ = std::make_shared<Value>(**this);
    return *value_;
  }

 private:
  static const Value& empty() {
    static const Value value{};
    return value;
  }

  std::shared_ptr<Value> value_;  // null stands for an empty value, so making or moving one allocates nothing
};

}  // namespace ckpt_doctor
