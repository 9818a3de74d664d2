#include "model/name.hpp"

#include <algorithm>

namespace ckpt_doctor {

Name::Name(std::string_view text) : Name(NamePool().add(text)) {}

Name NamePool::add(std::string_view text) {
  constexpr std::size_t largest_block = 8 << 10;
  if (text.empty()) return {};
  if (text.size() > size_ - used_) {
    size_ = std::max(text.size(), std::min(2 * size_, largest_block));
    block_ = std::make_shared_for_overwrite<char[]>(size_);
    used_ = 0;
  }
  char* place = block_.get() + used_;
  used_ += text.copy(place, text.size());
  return {{place, text.size()}, block_};
}

}  // namespace ckpt_doctor
