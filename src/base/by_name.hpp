#pragma once

#include <map>
#include <mutex>
#include <string>
#include <string_view>

namespace ckpt_doctor {

// Values that are made when their name is first asked for, on any thread, and are then kept.
template <typename Value>
class ByName {
 public:
  explicit ByName(Value (*make)(std::string_view name)) : make_(make) {}

  const Value& operator[](std::string_view name) {
    const std::lock_guard lock(mutex_);
    const auto known = values_.find(name);
    return (known != values_.end() ? known : values_.emplace(name, make_(name)).first)->second;
  }

 private:
  Value (*make_)(std::string_view name);
  std::mutex mutex_;
  std::map<std::string, Value, std::less<>> values_;
};

}  // namespace ckpt_doctor
