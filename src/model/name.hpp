#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace ckpt_doctor {

// Text that never changes, and keeps its bytes alive. Copies share them. No NUL follows it.
class Name : public std::string_view {
 public:
  Name() = default;
  explicit Name(std::string_view text);

  Name& operator=(std::string_view text) { return *this = Name(text); }
  [[nodiscard]] std::string str() const { return std::string(*this); }

 private:
  friend class NamePool;
  Name(std::string_view text, std::shared_ptr<const void> owner) : std::string_view(text), owner_(std::move(owner)) {}

  std::shared_ptr<const void> owner_;
};

// Packs many names into a few blocks of memory. A block lives as long as any name in it.
class NamePool {
 public:
  NamePool() = default;
  NamePool(const NamePool&) = delete;
  NamePool& operator=(const NamePool&) = delete;

  Name add(std::string_view text);

 private:
  std::shared_ptr<char[]> block_;
  std::size_t size_ = 0;
  std::size_t used_ = 0;
};

}  // namespace ckpt_doctor
