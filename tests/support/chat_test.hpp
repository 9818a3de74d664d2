#pragma once

#include "support/folder_test.hpp"
#include "support/templates.hpp"

namespace ckpt_doctor::testing {

// Starts from a sound chat model with 23 tokens, of which <|im_end|> (4) is the EOS.
class ChatTest : public FolderTest {
 protected:
  void SetUp() override { start_from("text/chat-model-saved-by-4"); }

  // A JSON merge patch, in which null removes a member.
  void patch(const std::string& name, const std::string& changes) const {
    nlohmann::json content = content_of(name);
    content.merge_patch(nlohmann::json::parse(changes));
    put(name, content.dump());
  }
  [[nodiscard]] std::string text(Strings flags = {}) const {
    flags.insert(flags.begin(), {"check", model, "-v"});
    return run_tool(flags).out;
  }
};

}  // namespace ckpt_doctor::testing
