#include "formats/tokenizer/tokenizer.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "base/limits.hpp"
#include "formats/json/json.hpp"
#include "formats/json/json_stream.hpp"
#include "formats/tokenizer/merges.hpp"
#include "model/file_names.hpp"

namespace ckpt_doctor {
namespace {

// An object that maps each token to its id.
class FlatTokenListener final : public json::Listener {
 public:
  FlatTokenListener(Vocabulary& vocabulary, bool are_added) : vocabulary_(vocabulary), are_added_(are_added) {}

 private:
  void on_key(std::size_t depth, std::string_view key) override {
    if (depth == 1) key_ = key;
  }
  void on_unsigned(std::size_t depth, std::uint64_t number) override {
    if (depth != 1 || !is_object_) return;
    are_added_ ? vocabulary_.add_outside_model({number, key_}) : vocabulary_.add(key_, number);
  }
  void on_open(std::size_t depth, bool is_object) override { is_object_ = depth == 0 ? is_object : is_object_; }
  void on_close(std::size_t depth) override {
    if (depth == 0) vocabulary_.build_index();
  }

  Vocabulary& vocabulary_;
  bool are_added_;
  bool is_object_ = false;
  std::string key_;
};

// tokenizer.json: three long lists go to the vocabulary, and all else into a tree.
class TokenizerListener final : public json::Listener {
 public:
  TokenizerListener(Vocabulary& vocabulary, Json& settings) : vocabulary_(vocabulary), settings_(settings) {}

 private:
  enum class List { none, added, vocabulary, merges };

  void on_key(std::size_t depth, std::string_view key) override {
    key_ = key;
    if (list_ == List::added && depth == 3 &&
        is_one_of(key, {"single_word", "lstrip", "rstrip", "normalized", "special"}))
      ++flags_;
  }

  void on_string(std::size_t depth, std::string_view text) override {
    if (merges_) return depth == 3 ? merges_->add_line(text) : merges_->add_part(text);
    refuse_as_id(depth);
    // A Unigram vocabulary is a list of [piece, score], numbered by position.
    if (list_ == List::vocabulary && depth == 4) vocabulary_.add(text, vocabulary_.size());
    if (list_ == List::added && depth == 3 && key_ == "content") added_.text = text;
    if (list_ == List::none) keep(text);
  }

  void on_unsigned(std::size_t depth, std::uint64_t number) override {
    if (list_ == List::vocabulary && depth == 3) vocabulary_.add(key_, number);
    if (list_ == List::added && depth == 3 && key_ == "id") added_.id = number;
    if (list_ == List::none) keep(number);
  }

  void on_other(std::size_t depth, Other what) override {
    refuse_as_id(depth);
    if (list_ == List::none)
      keep(what == Other::null ? Json() : what == Other::number ? Json(0.0) : Json(what == Other::yes));
  }

  void on_open(std::size_t depth, bool is_object) override {
    if (list_ != List::none) return;
    if (depth == 1) is_in_model_ = key_ == "model";
    if (depth == 1 && key_ == "added_tokens") list_ = List::added;
    if (depth == 2 && is_in_model_ && key_ == "vocab" && vocabulary_.size() == 0) list_ = List::vocabulary;
    if (depth == 2 && is_in_model_ && key_ == "merges") {
      list_ = List::merges;
      if (vocabulary_.size() > 0 && vocabulary_.fault.empty())
        merges_.emplace(vocabulary_,
                        json::find_string(*open_.back(), "/continuing_subword_prefix").value_or("").empty());
    }
    open_.push_back(&keep(is_object ? Json::object() : Json::array()));
  }

  void on_close(std::size_t depth) override {
    if (list_ == List::added && depth == 2) {
      if (std::exchange(flags_, 0) < 5)
        vocabulary_.fault =
            fmt::format("has the added token {} without all of its five flags", json::quote(added_.text.substr(0, 40)));
      vocabulary_.add_outside_model(std::exchange(added_, {}));
    }
    if (depth >= open_.size()) return;
    if (list_ == List::vocabulary) vocabulary_.build_index();
    if (merges_) vocabulary_.fault = merges_->finish();
    if (merges_ && vocabulary_.fault.empty()) vocabulary_.merges = merges_->digest();
    merges_.reset();
    list_ = List::none;
    open_.pop_back();
  }

  // For a value that is no whole number. Python would take 1.0 or "1", and the tokenizers library does not.
  void refuse_as_id(std::size_t depth) {
    const bool is_id = depth == 3 && (list_ == List::vocabulary || (list_ == List::added && key_ == "id"));
    if (is_id && vocabulary_.fault.empty()) vocabulary_.fault = "has a token id that is not a whole number";
  }

  Json& keep(Json value) {
    limits::tokenizer_settings.enforce(++kept_);
    if (open_.empty()) return settings_ = std::move(value);
    return open_.back()->is_array() ? open_.back()->emplace_back(std::move(value))
                                    : ((*open_.back())[key_] = std::move(value));
  }

  Vocabulary& vocabulary_;
  Json& settings_;
  std::vector<Json*> open_;
  std::uint64_t kept_ = 0;
  std::string key_;
  bool is_in_model_ = false;
  List list_ = List::none;
  Token added_;
  std::size_t flags_ = 0;  // of that token
  std::optional<MergeCheck> merges_;
};

}  // namespace

void parse_tokenizer(JsonFile& file) {
  auto vocabulary = std::make_shared<Vocabulary>();
  std::shared_ptr<Json> settings;
  if (file.name == tokenizer_name) {
    settings = std::make_shared<Json>();
    TokenizerListener listener(*vocabulary, *settings);
    file.syntax_error = json::stream(*file.text, json::Dialect::python, listener);
  } else {
    FlatTokenListener listener(*vocabulary, file.name == "added_tokens.json");
    file.syntax_error = json::stream(*file.text, json::Dialect::python, listener);
  }
  file.value = file.syntax_error.empty() ? std::move(settings) : nullptr;
  file.vocabulary = file.syntax_error.empty() ? std::move(vocabulary) : nullptr;
}

}  // namespace ckpt_doctor
