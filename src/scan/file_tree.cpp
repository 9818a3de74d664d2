#include "ckpt_doctor/scan/file_tree.hpp"

namespace ckpt_doctor {

std::optional<KnownDigest> FileTree::digest_of(const std::string& path) const {
  const auto target = link_target(path);
  if (!target || base_name(parent_of(*target)) != "blobs") return std::nullopt;
  const std::string_view name = base_name(*target);
  const bool is_digest = name.size() == 64 && name.find_first_not_of("0123456789abcdef") == std::string_view::npos;
  return is_digest ? std::optional(KnownDigest{std::string(name), "its name in the Hugging Face cache"}) : std::nullopt;
}

}  // namespace ckpt_doctor
