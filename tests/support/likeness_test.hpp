#pragma once

#include "support/folder_test.hpp"
#include "support/trained_model.hpp"

namespace ckpt_doctor::testing {

// For tests of what `model` was made of: a fine-tune in `source`, with its base.
class LikenessTest : public FolderTest {
 protected:
  void SetUp() override {
    before.save(base);
    trained.save(source);
  }

  void put_gguf(const GgufFile& file) const { put("model.gguf", file.bytes()); }

  // The errors and warnings of a rule, or with `notes` all its messages.
  [[nodiscard]] Strings said_by(const std::string& rule, Strings flags, bool notes = false) const {
    flags.insert(flags.end(), {"--select", rule});
    const Result result = check(flags);
    if (result.status == could_not_work) return {result.err};
    Strings messages;
    const nlohmann::json report = result.json();
    for (const nlohmann::json& finding : report.at("findings")) {
      if (notes || finding.at("severity") != "note") messages.push_back(finding.at("message"));
    }
    return messages;
  }

  [[nodiscard]] Strings faults(Strings flags = {}) const {
    flags.insert(flags.end(), {"--source", source});
    return said_by("source-mismatch", flags);
  }

  void expect_fault(const std::string& words, const Strings& flags = {}) const {
    EXPECT_THAT(faults(flags), ElementsAre(HasSubstr(words)));
  }

  Dice dice{1};
  TrainedModel before{dice};
  TrainedModel trained = before.tuned(0.04F, dice);
  std::string base = workspace.path("base");
  std::string source = workspace.path("source");
  Strings with_base{"--base", base};
};

}  // namespace ckpt_doctor::testing
