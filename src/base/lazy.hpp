#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>

namespace ckpt_doctor {

// A value that is made when it is first used, on any thread. Copies share it.
template <typename Value>
class Lazy {
 public:
  explicit Lazy(std::function<Value()> make) { state_->make = std::move(make); }
  explicit Lazy(Value value) { state_->value = std::move(value); }

  const Value& operator*() const {
    const std::lock_guard lock(state_->mutex);
    if (!state_->value) state_->value = state_->make();
    return *state_->value;
  }
  const Value* operator->() const { return &**this; }

 private:
  struct State {
    std::mutex mutex;
    std::function<Value()> make;
    std::optional<Value> value;
  };
  std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace ckpt_doctor
