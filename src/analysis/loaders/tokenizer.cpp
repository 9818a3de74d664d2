#include "analysis/loaders/tokenizer.hpp"

#include <nlohmann/json.hpp>

#include "analysis/loaders/loaders.hpp"
#include "formats/json/json.hpp"

namespace ckpt_doctor {
namespace {

class TokenizerResolver {
 public:
  TokenizerResolver(const Checkpoint& checkpoint, Release release)
      : checkpoint_(checkpoint), config_(checkpoint.tokenizer_config()), release_(release) {}

  AutoTokenizer run() && {
    choose_class();
    choose_vocabulary();
    collect_specials();
    add_listed_tokens();
    for (const SpecialToken& token : result_.specials) {
      if (result_.has_known_ids() && !result_.id_of(token.text))
        add({.text = token.text, .file = token.file, .role = token.role});
    }
    return std::move(result_);
  }

 private:
  [[nodiscard]] bool has_file(const std::string& name) const { return contains(checkpoint_.folder->entries, name); }
  [[nodiscard]] bool lists_added_tokens() const { return config_.contains("added_tokens_decoder"); }
  [[nodiscard]] std::string kind() const { return result_.traits ? result_.traits->cell("kind") : "generic"; }

  void choose_class() {
    const Json& model = checkpoint_.config();
    const Json* map = json::find(config_, "/auto_map");
    result_.has_own_code = map != nullptr && (map->is_array() || map->contains("AutoTokenizer"));
    result_.named_class = json::find_string(config_, "/tokenizer_class")
                              .value_or(json::find_string(model, "/tokenizer_class").value_or(""));
    const auto type = model_type(release_, type_named_in(model));
    const Strings registered = type ? type->cells("tokenizer") : Strings();
    std::string& name = result_.class_name = result_.named_class;
    if (architecture::is_version_5(release_) && !registered.empty()) {
      const bool is_generic = is_one_of(registered[0], {"TokenizersBackend", "MistralCommonBackend"});
      result_.is_class_forced = is_generic || contains(registered, "forced");
      if (result_.is_class_forced) name = is_generic ? generic_tokenizer : registered[0];
    }
    if (name.empty() && !registered.empty()) name = registered[0];
    if (architecture::is_version_5(release_) && !tokenizer_class(release_, name)) name = generic_tokenizer;
    if (!result_.has_own_code) result_.traits = tokenizer_class(release_, name);
  }

  void choose_vocabulary() {
    const Strings own = result_.traits ? result_.traits->cells("files") : Strings();
    Strings present;
    for (const std::string& name : own) (has_file(name) ? present : result_.absent_files).push_back(name);
    const bool is_slow = kind() == "slow";
    const bool needs_nothing = result_.has_own_code || kind() == "opaque" || (is_slow && own.empty());
    // In the loaders' order. A class's own file may be one that nothing here parses.
    Strings order{tokenizer_name};
    if (is_slow) order.clear();
    if (is_slow || result_.absent_files.empty()) {
      if (contains(present, "vocab.json")) order.emplace_back("vocab.json");
      order.insert(order.end(), present.begin(), present.end());
    }
    order.insert(order.end(), {"tekken.json", "tokenizer.model", "tiktoken.model"});
    if (needs_nothing) order.insert(order.end(), {tokenizer_name, "vocab.json", "vocab.txt"});
    const auto chosen = std::ranges::find_if(order, [this](const auto& name) { return has_file(name); });
    if (chosen != order.end() || needs_nothing) result_.absent_files.clear();
    if (chosen == order.end()) {
      if (result_.absent_files.empty() && !needs_nothing) result_.absent_files = {tokenizer_name};
    } else {
      const JsonFile* as_json = checkpoint_.json_file(result_.vocabulary_file = *chosen);
      const RawFile* as_raw = checkpoint_.raw_file(*chosen);
      result_.vocabulary = as_json != nullptr  ? as_json->vocabulary.get()
                           : as_raw != nullptr ? as_raw->vocabulary.get()
                                               : nullptr;
    }
    result_.gap = gap();
  }

  [[nodiscard]] std::string gap() const {
    const std::string& file = result_.vocabulary_file;
    if (result_.has_own_code) return "it is defined by the folder's own code";
    if (!result_.absent_files.empty()) return "it has no vocabulary file";
    if (!file.empty() && result_.vocabulary == nullptr) return file + " was not read";
    if (result_.vocabulary != nullptr && result_.vocabulary->size() == 0) return file + " holds no tokens";
    for (const char* name : {tokenizer_config_name, lists_added_tokens() ? "" : token_map_name}) {
      const JsonFile* settings = checkpoint_.json_file(name);
      if (settings != nullptr && !settings->parses()) return settings->name + " was not read";
    }
    if (config_.contains("fast_tokenizer_files")) return "its file depends on the version of transformers";
    // Most classes shift the numbers of a SentencePiece model, or add to them.
    const bool keeps_numbers = !file.ends_with(".model") || kind() == "generic" ||
                               is_one_of(without_fast(result_.class_name), {"LlamaTokenizer", "GemmaTokenizer"});
    if (!keeps_numbers || kind() == "slow" || kind() == "opaque")
      return result_.class_name + " numbers its tokens in its own way";
    return "";
  }

  void collect_specials() {
    // The map is read only by a config that does not list the added tokens, and then it wins.
    const Json& map = checkpoint_.json(lists_added_tokens() ? "" : token_map_name);
    const auto collect = [&](const std::string& key) {
      const char* file = map.contains(key) ? token_map_name : tokenizer_config_name;
      const Json& source = map.contains(key) ? map : config_;
      if (!source.contains(key)) return false;
      for (const Json& item :
           key.ends_with("_tokens") && source[key].is_structured() ? source[key] : Json::array({source[key]})) {
        if (const std::string text = token_text(item).value_or(""); !text.empty())
          result_.specials.push_back({key, text, file});
      }
      return true;
    };
    const std::vector<Strings> defaults = result_.traits ? result_.traits->rows("default") : std::vector<Strings>();
    for (const char* role : token_roles) {
      if (collect(role)) continue;
      for (const Strings& row : defaults) {
        if (row.at(0) == role) result_.specials.push_back({role, row.at(1), ""});
      }
    }
    collect("additional_special_tokens");
    collect("extra_special_tokens");
    for (const char* place : {"", "/model_specific_special_tokens", "/extra_special_tokens"}) {
      const Json* tokens = json::find(config_, place);
      if (tokens == nullptr || !tokens->is_object()) continue;
      for (const auto& item : tokens->items()) {
        const auto text = token_text(item.value());
        const bool is_named = *place != 0 || (item.key().ends_with("_token") && !contains(token_roles, item.key()));
        if (text && is_named && result_.named.size() < 64) result_.named[item.key()] = *text;
      }
    }
  }

  void add_listed_tokens() {
    std::vector<AddedToken> listed;
    const auto list_from = [&](const char* name) {
      const JsonFile* file = checkpoint_.json_file(name);
      if (file == nullptr || !file->vocabulary) return;
      for (const Token& token : file->vocabulary->added())
        listed.push_back({.text = token.text, .stated_id = token.id, .file = name});
    };
    // A class that builds its own pipeline takes nothing but the base vocabulary from tokenizer.json.
    if (!lists_added_tokens() || !result_.traits || !result_.traits->has("rebuilds")) list_from(tokenizer_name);
    const auto in_order = static_cast<std::ptrdiff_t>(listed.size());
    if (!lists_added_tokens()) list_from("added_tokens.json");
    if (const Json* decoder = json::find(config_, "/added_tokens_decoder");
        decoder != nullptr && decoder->is_object()) {
      for (const auto& item : decoder->items()) {
        if (const auto id = parse_number(item.key()))
          listed.push_back(
              {.text = token_text(item.value()).value_or(""), .stated_id = id, .file = tokenizer_config_name});
      }
    }
    std::stable_sort(listed.begin() + in_order, listed.end(),
                     [](const AddedToken& left, const AddedToken& right) { return left.stated_id < right.stated_id; });
    for (AddedToken& token : listed) add(std::move(token));
  }

  // The tokenizers library obeys no stated id: a new token takes the next free one.
  void add(AddedToken token) {
    if (token.text.empty() || !result_.places.try_emplace(token.text, result_.added.size()).second) return;
    token.id = token.stated_id.value_or(0);
    if (result_.has_known_ids()) {
      const std::uint64_t size = result_.vocabulary->size();
      const bool renames_piece = result_.vocabulary_file.ends_with(".model") && token.stated_id.value_or(size) < size;
      token.id = result_.vocabulary->id_of(token.text).value_or(renames_piece ? token.id : std::max(size, next_id_));
      next_id_ = std::max(next_id_, token.id + 1);
    }
    result_.added.push_back(std::move(token));
  }

  const Checkpoint& checkpoint_;
  const Json& config_;
  Release release_;
  AutoTokenizer result_;
  std::uint64_t next_id_ = 0;
};

}  // namespace

AutoTokenizer resolve_tokenizer(const Checkpoint& checkpoint, Release release) {
  return TokenizerResolver(checkpoint, release).run();
}

std::optional<std::string> token_text(const Json& value) {
  return value.is_string() ? std::optional(value.get<std::string>()) : json::find_string(value, "/content");
}

}  // namespace ckpt_doctor
