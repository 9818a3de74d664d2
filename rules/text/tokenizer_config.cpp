#include "formats/json/json.hpp"
#include "formats/tokenizer/merges.hpp"
#include "rules/text/tokenizer_checks.hpp"

namespace ckpt_doctor::rules::tokenizer_config {
namespace {

void check_vocabulary(const Context& context, Findings& findings) {
  const Checkpoint& checkpoint = context.checkpoint;
  const AutoTokenizer& tokenizer = tokenizer_of(context);
  std::string file = tokenizer.vocabulary_file;
  std::string fault = tokenizer.vocabulary != nullptr ? tokenizer.vocabulary->fault : "";
  if (file == tokenizer_name && tokenizer.vocabulary != nullptr &&
      json::find(checkpoint.json(file), "/model/vocab") == nullptr)
    fault = "has no vocabulary under `model`";
  if (const Json& pipeline = checkpoint.json(tokenizer_name); file == tokenizer_name &&
                                                              json::find_string(pipeline, "/model/type") == "BPE" &&
                                                              json::find(pipeline, "/model/merges") == nullptr)
    fault = "has a BPE model without merges";
  const RawFile* own = checkpoint.raw_file(file);
  if (own != nullptr && own->defect && own->defect->kind != Defect::Kind::lfs_pointer &&
      !checkpoint.folder->other_defects.contains(file))
    fault = own->defect->message;
  const RawFile* merges =
      file == "vocab.json" && tokenizer.has_known_ids() ? checkpoint.raw_file("merges.txt") : nullptr;
  if (merges != nullptr && !merges->defect) {
    file = "merges.txt";
    fault = fault_in_merges(merges->bytes.view(), *tokenizer.vocabulary);
  }
  if (fault.empty()) return;
  findings.add(Severity::error, file, "{} {}", file, fault).help =
      "copy the tokenizer's files again from where the model was trained";
}

// Returns whether tokenizer.json is in the one format that the loaders read.
bool check_format(const Context& context, Findings& findings) {
  const auto version = json::find_string(context.checkpoint.json(tokenizer_name), "/version");
  if (!version || version == "1.0") return true;
  findings.unchecked(Aspect::tokenizer, "tokenizer.json is in a format that ckpt-doctor does not know");
  Finding& finding =
      findings.add(Severity::error, tokenizer_name,
                   "tokenizer.json has the format version {}, and transformers reads only 1.0", version->substr(0, 20));
  finding.details = {"Loading the tokenizer raises, in vLLM and llama.cpp's converter too."};
  finding.help = "copy tokenizer.json from the base model, or save it with a tokenizers release before 1.0";
  return false;
}

void check_truncation(const Context& context, Findings& findings) {
  const auto length = json::find_unsigned(context.checkpoint.json(tokenizer_name), "/truncation/max_length");
  if (!length || !generates_text(context)) return;
  Finding& finding =
      findings.add(Severity::note, tokenizer_name, "tokenizer.json cuts every text to {}", count_of(*length, "token"));
  finding.details = {"The tokenizers library obeys that. A processor raises when it cuts through an image's tokens."};
  finding.help = "set `truncation` to null, unless that is meant";
}

void check(const Context& context, Findings& findings) {
  if (!context.checkpoint.has(Part::tokenizer) || !check_format(context, findings)) return;
  const AutoTokenizer& tokenizer = tokenizer_of(context);
  if (!tokenizer.gap.empty()) findings.unchecked(Aspect::tokenizer, tokenizer.gap);
  // Half a tokenizer is a missing-file, and nothing else about it can be told.
  if (!tokenizer.absent_files.empty() || context.checkpoint.is_of_another_library()) return;
  check_vocabulary(context, findings);
  check_keys(context, findings);
  if (tokenizer.has_own_code) return;
  check_class(context, findings);
  check_pipeline(context, findings);
  check_wrapping(context, findings);
  check_tokens(context, findings);
  check_truncation(context, findings);
  check_for_4_39(context, findings);
}

}  // namespace

Rule rule() {
  return {
      .name = "tokenizer-config",
      .stage = Stage::text,
      .summary = "The tokenizer does not load, or does not load the same way everywhere.",
      .explanation =
          "transformers 4 raises on a class that it lacks, and on the list that 5 writes as `extra_special_tokens`. "
          "transformers 5 lets a model's class rebuild the pipeline of tokenizer.json, and ignores `add_bos_token`, "
          "which 4 obeys. Both raise on a key that is also the name of a method, and on a merge that the vocabulary "
          "lacks. Both let a leftover special_tokens_map.json overrule the config that 5 wrote, and give an added "
          "token the next free id, whichever the files state. "
          "llama.cpp refuses a GGUF file without tokens or merges, aborts on a repeated token, and guesses an absent "
          "pre-tokenizer.",
      .cause =
          "The tokenizer was saved by one version for use with the other, saved over an older one, or edited by hand. "
          "Change a tokenizer in Python, and save it into an empty folder.",
      .advice = "copy the tokenizer's files again from the model that was trained",
      .repair =
          "The files are changed so that both versions give what the one that saved them gives. For a folder that "
          "transformers 5 saved, that takes `--target transformers4`. The fix is unsafe if another version saved the "
          "model, if flags and post-processor were set apart by hand, or if it takes away a class's own behaviour.",
      .messages = {"key not found in model: tokenizer.",
                   "Unknown tokenizer version",
                   "`model_kwargs` are not used by the model: ['token_type_ids']",
                   "Tokenizer class*does not exist or is not currently imported",
                   "'list' object has no attribute 'keys'",
                   "'NoneType' object has no attribute 'keys'",
                   "requires the protobuf library",
                   "conflicts with the method",
                   "has to be either str or AddedToken",
                   "side should be selected between 'right' and 'left'",
                   "Cannot instantiate this tokenizer from a slow version",
                   "did not match any variant of untagged enum",
                   "Token `*` out of vocabulary",
                   "Error while initializing BPE",
                   "add_bos_token = True but bos_token = None",
                   "token count between text and `input_ids`",
                   "TokenizerFast has no attribute*_token",
                   "model_max_length*not supported between instances of",
                   "One of the tokens is not a string or an AddedToken",
                   "is not a list or tuple",
                   "Input must be a List[Union[str, AddedToken]]",
                   "_special_tokens must be a list",
                   "cannot find tokenizer vocab",
                   "cannot find tokenizer merges",
                   "error loading model vocabulary: unknown tokenizer",
                   "unknown pre-tokenizer type",
                   "missing pre-tokenizer type",
                   "Index out of array bounds for",
                   "id_to_token.size() == token_to_id.size()"},
      .check = both(check, format_faults(FormatFault::tokenizer)),
  };
}

}  // namespace ckpt_doctor::rules::tokenizer_config
