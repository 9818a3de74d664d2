#include "formats/tokenizer.hpp"

#include <array>

#include "formats/json_stream.hpp"

namespace ckpt_doctor {
namespace {

class TokenListener final : public json::Listener {
 public:
  explicit TokenListener(const std::string& file) : file_(file), is_flat_(file != "tokenizer.json") {}

  std::vector<Token> take() {
    if (last_) tokens_.push_back(*last_);
    return std::move(tokens_);
  }

 private:
  static constexpr std::size_t most_added_tokens = 500'000;
  static constexpr std::size_t longest_token = 256;

  [[nodiscard]] bool in_vocabulary() const { return !is_flat_ && keys_[1] == "model" && keys_[2] == "vocab"; }
  [[nodiscard]] bool in_added_tokens() const { return !is_flat_ && keys_[1] == "added_tokens"; }

  void on_key(std::size_t depth, std::string_view key) override {
    // Cut short, because one key may be copied for each of millions of values.
    if (depth < keys_.size()) keys_.at(depth) = key.substr(0, longest_token);
  }

  void on_string(std::size_t depth, std::string_view text) override {
    if (depth == 3 && in_added_tokens() && keys_[3] == "content") added_.text = text;
    // A Unigram vocabulary is a list of [piece, score], numbered by position.
    if (depth == 4 && in_vocabulary()) note_in_vocabulary(pieces_++, text);
  }

  void on_unsigned(std::size_t depth, std::uint64_t number) override {
    if (depth == 3 && in_added_tokens() && keys_[3] == "id") added_.id = number;
    if (depth == 3 && in_vocabulary()) note_in_vocabulary(number, keys_[3]);
    if (depth != 1 || !is_flat_) return;
    if (file_ == "added_tokens.json") {
      add({number, keys_[1], file_});
    } else {
      note_in_vocabulary(number, keys_[1]);
    }
  }

  void on_other(std::size_t /*depth*/, Other /*what*/) override {}
  void on_open(std::size_t /*depth*/, bool /*is_object*/) override {}

  void on_close(std::size_t depth) override {
    if (depth == 2 && in_added_tokens()) add({added_.id, std::move(added_.text), file_});
    if (depth == 2) added_ = {};
  }

  void add(Token token) {
    if (tokens_.size() < most_added_tokens) {
      tokens_.push_back(std::move(token));
    } else {
      note_in_vocabulary(token.id, token.text);
    }
  }

  void note_in_vocabulary(std::uint64_t id, std::string_view text) {
    if (!last_) last_ = Token{0, "", file_};
    if (id < last_->id) return;
    last_->id = id;
    last_->text = text;
  }

  const std::string& file_;
  bool is_flat_;
  std::array<std::string, 4> keys_;
  std::uint64_t pieces_ = 0;
  Token added_;
  std::optional<Token> last_;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> parse_tokenizer(JsonFile& file) {
  TokenListener listener(file.name);
  file.syntax_error = json::stream(file.text.view(), json::Dialect::python, listener);
  return file.syntax_error.empty() ? listener.take() : std::vector<Token>();
}

}  // namespace ckpt_doctor
