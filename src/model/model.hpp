#pragma once

#include <boost/core/noncopyable.hpp>

#include "model/audit.hpp"
#include "model/finding.hpp"
#include "model/json_file.hpp"
#include "model/tokenizer.hpp"
#include "model/weight_set.hpp"

namespace ckpt_doctor {

// One place that holds a chat template. It points into the checkpoint.
struct TemplateCopy {
  std::string file;
  std::string name;  // "default", or one such as "tool_use"
  std::string_view text;
  bool is_read = false;  // by the model's loader
  std::string key{};     // in a self-contained file

  [[nodiscard]] std::string label() const;  // "the template in tokenizer_config.json"
};

// What renders a model's templates. Each takes other tags, filters and variables.
enum class JinjaEngine { transformers, llama_cpp };

// A setting that gives a special token's id, and what follows if the model has no such token.
struct TokenId {
  std::string role;  // "pad_token"
  std::string file;
  std::string key;
  std::uint64_t id = 0;
  Severity severity = Severity::warning;
  std::string effect{};  // a sentence
};

// The tokens at which generation ends.
struct Stops {
  std::string file;     // that states them
  std::string program;  // "generate"
  std::vector<std::uint64_t> ids;
  std::optional<TokenId> unstated_eos{};  // the loader takes an arbitrary token in its place
  std::vector<std::uint64_t> spelled{};   // those of the ids that the loader knows by their text
  std::string spare_key{};                // that can name one more
  bool is_eos_in_prompts = false;
};

using StackMember = std::map<std::string_view, const Shape*>;  // by the rest of the name
using Stack = std::map<std::uint64_t, StackMember>;
using Stacks = std::map<std::string_view, Stack>;  // numbered lists of layers or experts, by the start of their names

// The layers that can be compared with each other, where no table of the architecture judges them.
struct Layers {
  Stacks stacks{};
  const Json* settings = nullptr;  // which may count them, or single one out
  bool are_counted = false;        // the audit has told which are missing
};

// The kinds of fault that only a format can know of its own files. One rule reports each kind.
enum class FormatFault {
  unread,     // contents that cannot be judged
  lost_part,  // a part that the loader cannot find
  parts,      // parts that contradict each other
  settings,
  architecture,  // one that is not known
  encoding,      // a tensor's type that the loader cannot compute with
  tokenizer,
  adapter
};

// One model as its loader sees it, whichever files it is made of. A folder may hold several. The rules ask only this,
// so they run on every format. A format leaves out what it does not have. Answers point into the checkpoint.
class Model : boost::noncopyable {
 public:
  virtual ~Model() = default;

  // The stored tensors against the architecture, for a version of transformers where that matters.
  [[nodiscard]] virtual const architecture::Audit& audit(architecture::Version version) const = 0;
  [[nodiscard]] virtual Layers layers() const = 0;
  [[nodiscard]] virtual const Tensor* embedding() const { return nullptr; }
  [[nodiscard]] virtual const Tokenizer& tokenizer() const = 0;
  // Whether the text of a token is cut into pieces when it stands in a prompt.
  [[nodiscard]] virtual bool splits(std::uint64_t /*token*/) const { return false; }
  [[nodiscard]] virtual std::optional<Edit> keeping_whole(const std::vector<std::uint64_t>& /*tokens*/) const {
    return std::nullopt;
  }
  [[nodiscard]] virtual bool adds_bos() const { return false; }  // to each text that it tokenizes
  [[nodiscard]] virtual std::vector<TemplateCopy> templates() const { return {}; }
  [[nodiscard]] virtual std::vector<TokenId> token_ids() const { return {}; }
  [[nodiscard]] virtual std::optional<Stops> stops() const { return std::nullopt; }  // nothing if it writes no text

  // The settings that change its outputs, with their defaults, under the names of transformers 4's config.
  [[nodiscard]] virtual Json hyperparameters() const = 0;
  // The edits that give one of those, or "chat_template", another value. None if that cannot be done.
  [[nodiscard]] virtual std::vector<Edit> restating(const std::string& name, const Json& value) const = 0;
  [[nodiscard]] virtual std::optional<MergeDigest> merges() const { return std::nullopt; }

  // The rest is asked only of a self-contained model.
  virtual void find(FormatFault /*kind*/, FindingList& /*findings*/) const {}
  [[nodiscard]] virtual std::vector<Aspect> aspects() const { return {}; }  // that it has, checked or not
  // Why the loader refuses a companion on that model: a clause, or "" if it fits. Nothing if that cannot be told.
  [[nodiscard]] virtual std::optional<std::string> misfit_on(const Model& /*base*/) const { return std::nullopt; }

  const WeightSet* weights = nullptr;  // null when there are none to compare with an architecture
  std::string loader;                  // "transformers"
  std::string settings_name;           // "config.json"
  bool has_tokenizer = false;
  JinjaEngine jinja = JinjaEngine::transformers;
  bool is_strict = false;                // its loader refuses any tensor or embedding row that is missing or left over
  Severity at_worst = Severity::error;   // of a misfit; a warning if another program than that loader may read it
  const WeightSet* own_files = nullptr;  // of a self-contained model
  bool is_companion = false;             // an adapter or a projector, which is loaded along with another model
  std::string family;          // equal for the models that take the same companions; empty for one that takes none
  std::string converted_as;    // the architecture by which llama.cpp's converter named and laid out its tensors
  bool is_calibrated = false;  // its quantizer gave up small errors in some weights for those in others
  std::string advice;          // for a fault that has no help of its own
};

}  // namespace ckpt_doctor
