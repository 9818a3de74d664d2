#include "base/error.hpp"
#include "base/path.hpp"
#include "fuzz/targets.hpp"
#include "model/weight_file.hpp"
#include "source/gitignore.hpp"
#include "source/hub/address.hpp"
#include "source/hub/listing.hpp"

namespace ckpt_doctor::fuzz {

void run_hub(std::string_view input) {
  require(has(input, next_page_in(input)), "a link is a part of its header");
  require(GitIgnore(std::string(input) + "\n\n*").hides("onnx/model.safetensors"),
          "the last pattern of a .gitignore decides");
  defect_while([&] { commit_in(std::string(input)); });
  defect_while([&] {
    HubListing listing;
    listing.add_page(std::string(input));
    for (const auto& [path, entry] : listing.files) require(stays_inside(path), "a file lies in its repository", path);
  });
  try {
    const HubAddress address = parse_hub_address(is_address(input) ? std::string(input) : "hf://" + std::string(input));
    require(is_repository_id(address.id) && (address.path.empty() || stays_inside(address.path)),
            "an address stays in one repository");
  } catch (const Error& error) {
    require(*error.what() != '\0', "a refusal is explained");
  }
}

}  // namespace ckpt_doctor::fuzz
