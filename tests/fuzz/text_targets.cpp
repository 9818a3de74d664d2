#include <nlohmann/json.hpp>

#include "analysis/chat/markers.hpp"
#include "analysis/loaders/own_code.hpp"
#include "base/limits.hpp"
#include "base/unicode.hpp"
#include "ckpt_doctor/explain.hpp"
#include "formats/front_matter.hpp"
#include "formats/jinja/jinja.hpp"
#include "formats/tokenizer/merges.hpp"
#include "formats/tokenizer/tokenizer.hpp"
#include "formats/tokenizer/vocabularies.hpp"
#include "fuzz/targets.hpp"

namespace ckpt_doctor::fuzz {
namespace {

void exercise_vocabulary(const Vocabulary& vocabulary, std::string_view merges) {
  if (const auto last = vocabulary.last())
    require(vocabulary.id_of(last->text).has_value(), "a token can be looked up");
  fault_in_merges(merges, vocabulary);
}

}  // namespace

void run_template(std::string_view input) {
  defect_while([&] {
    const jinja::Template parsed = jinja::parse(input);
    require(!parsed.error || (parsed.error->offset <= input.size() && !parsed.error->message.empty()),
            "an error is placed and explained");
  });
  const auto prompts = chat::prompts_of(input, {{"bos_token", "<s>"}});
  for (const std::string& marker : chat::all_markers(*prompts)) require(marker.size() > 2, "a marker has a name");
  for (const jinja::Rendering& one : prompts->all) {
    require(one.text.size() <= limits::template_output.most && is_utf8(one.text), "a prompt is bounded text");
    require(!one.failure || one.failure->offset <= input.size(), "a failure is placed");
  }
}

void run_vocabulary(std::string_view input) {
  defect_while([&] {
    exercise_vocabulary(parse_word_list(input), input);
    JsonFile file{.name = "tokenizer.json", .text = Lazy(Bytes(std::string(input)))};
    parse_tokenizer(file);
    require(file.syntax_error.empty() == (file.vocabulary != nullptr), "a file has tokens or an error");
    if (file.vocabulary) exercise_vocabulary(*file.vocabulary, input);
    if (const auto pieces = parse_sentencepiece(input)) exercise_vocabulary(*pieces, input);
  });
}

void run_log(std::string_view input) {
  const std::string text = explain_error(input, {.width = 80}).text;
  require(is_utf8(text) && !has(text, "\x1b") && std::ranges::count(text, '\n') <= 20, "an answer is short text");
}

void run_card(std::string_view input) {
  for (const std::string& name : data_file_names(input)) require(has(input, name), "the code spells its file names");
  require(imported_modules(input, "package").size() <= input.size(), "imports are bounded by the code");
  defect_while([&] {
    const FrontMatter matter = parse_front_matter(input);
    require(!matter.value || matter.syntax_error.empty(), "front matter has a value or an error");
  });
}

}  // namespace ckpt_doctor::fuzz
