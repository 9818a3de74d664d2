#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "base/text.hpp"

namespace ckpt_doctor {

// The files of one commit, from the answers of the Hub's API. The parsers throw FormatError.
struct HubListing {
  struct Entry {
    std::uint64_t size = 0;
    std::string hash;  // of the content; empty when the Hub hides it
  };
  std::map<std::string, Entry> files;
  std::map<std::string, Strings> folders{{"", {}}};  // the names in each

  void add_page(std::string text);
};

std::string commit_in(std::string answer);

// The address of the next page in a Link header; empty when there is none.
std::string next_page_in(std::string_view header);

}  // namespace ckpt_doctor
