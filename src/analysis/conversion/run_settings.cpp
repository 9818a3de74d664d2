#include "analysis/conversion/run_settings.hpp"

#include <limits>

#include "analysis/conversion/name_map.hpp"
#include "formats/json/json.hpp"

namespace ckpt_doctor::conversion {
namespace {

constexpr std::uint64_t any_length = std::numeric_limits<std::uint32_t>::max();

Json llama3_scaling(const Json& factor) {
  return {{"rope_type", "llama3"},
          {"factor", factor},
          {"low_freq_factor", 1.0},
          {"high_freq_factor", 4.0},
          {"original_max_position_embeddings", 8192U}};
}

std::string first_unhandled(const Json& arguments, const Json& table) {
  const Json* handled = json::find(table, "/handled");
  for (const auto& argument : arguments.items()) {
    const Json& value = argument.value();
    bool is_handled = !table.contains("known") || contains(table.at("known"), argument.key());
    if (handled != nullptr && handled->contains(argument.key())) {
      const auto is_listed = [&](const Json& one) { return contains(handled->at(argument.key()), one); };
      is_handled =
          value.is_array() && !value.empty() ? std::all_of(value.begin(), value.end(), is_listed) : is_listed(value);
    }
    if (!is_handled && !value.is_null())
      return fmt::format("{} is {}", argument.key().substr(0, 80), json::excerpt(value));
  }
  return "";
}

class ArgumentReader {
 public:
  explicit ArgumentReader(const Json& arguments) : arguments_(arguments) {}

  RunSettings of_megatron() && {
    take("num_layers", "num_hidden_layers");
    take("hidden_size", "hidden_size");
    take("num_attention_heads", "num_attention_heads");
    // The number of groups is 1 while they are switched off.
    take("num_attention_heads", "num_key_value_heads");
    if (flag("group_query_attention") != false) take("num_query_groups", "num_key_value_heads");
    take("kv_channels", "head_dim");
    take("norm_epsilon", "rms_norm_eps");
    take("layernorm_epsilon", "rms_norm_eps");
    take("rotary_base", "rope_theta");
    if (const auto is_untied = flag("untie_embeddings_and_output_weights"))
      run_.stated["tie_word_embeddings"] = !*is_untied;
    if (const auto is_tied = flag("share_embeddings_and_output_weights")) run_.stated["tie_word_embeddings"] = *is_tied;
    if (count("num_experts") + count("num_moe_experts") > 0) {
      take("moe_router_topk", "num_experts_per_tok");
      if (const auto is_before = flag("moe_router_pre_softmax")) run_.stated["norm_topk_prob"] = !*is_before;
    }
    // A window of [n, 0] reaches n tokens back from the present one.
    if (const auto back = json::find_unsigned(arguments_, "/window_size/0")) run_.stated["sliding_window"] = *back + 1;
    run_.attended_length = count("seq_length") > 0 ? count("seq_length") : any_length;
    // Megatron Bridge and NeMo name the function.
    const auto activation = json::find_string(arguments_, "/activation_func/_target_");
    if (activation && !activation->ends_with(".silu"))
      run_.unhandled = "activation_func is " + json::excerpt(*activation);
    run_.has_silu = activation || flag("swiglu") == true;
    read_megatron_scaling();
    if (const Json* spec = json::find(arguments_, "/spec/0"); spec != nullptr && *spec != "local")
      run_.doubts.push_back(
          fmt::format("the run's own layers, from {}, compute what Megatron's do", json::excerpt(*spec)));
    read_megatron_vocabulary();
    for (const char* length : {"seq_length", "max_position_embeddings"}) {
      if (count(length) > 0) run_.assumed["max_position_embeddings"] = count(length);
    }
    run_.assumed.update({{"sliding_window", nullptr}, {"bos_token_id", nullptr}, {"eos_token_id", nullptr}});
    return std::move(run_);
  }

  RunSettings of_meta() && {
    read_params();
    const bool is_llama3 = count("vocab_size") >= 128'256 && count("vocab_size") < 130'000;
    run_.stated.emplace("rope_theta", 10'000.0);
    run_.assumed["max_position_embeddings"] = is_llama3 ? 8192U : run_.stated["rope_theta"] > 10'000 ? 16'384U : 4096U;
    if (is_llama3) run_.assumed.update({{"bos_token_id", 128'000U}, {"eos_token_id", {128'001U, 128'008U, 128'009U}}});
    if (flag("use_scaled_rope") != true) {
      run_.stated["rope_scaling"] = nullptr;
      return std::move(run_);
    }
    // params.json omits the factor. These are the sizes of Llama 3.2.
    const bool is_small =
        (count("dim") == 2048 && count("n_layers") == 16) || (count("dim") == 3072 && count("n_layers") == 28);
    run_.stated["rope_scaling"] = llama3_scaling(nullptr);
    run_.stated["rope_scaling"].erase("factor");
    run_.assumed.update(
        {{"rope_scaling", llama3_scaling(is_small ? 32.0 : 8.0)}, {"max_position_embeddings", 131'072U}});
    run_.guesses.emplace_back(is_small ? "RoPE is scaled by 32, as in Llama 3.2"
                                       : "RoPE is scaled by 8, as in Llama 3.1");
    return std::move(run_);
  }

  RunSettings of_mistral() && {
    read_params();
    for (const std::string name : {"_sliding_window", "sliding_window"}) {
      take(name, "sliding_window");
      if (json::find(arguments_, "/" + name + "/0") != nullptr) run_.unhandled = name + " differs from layer to layer";
    }
    if (const auto chosen = json::find_unsigned(arguments_, "/moe/num_experts_per_tok"))
      run_.stated["num_experts_per_tok"] = *chosen;
    if (const auto is_tied = flag("tied_embeddings")) run_.stated["tie_word_embeddings"] = *is_tied;
    // Left out, these would be a window of 4096 and a base of 10,000.
    run_.assumed.update({{"sliding_window", nullptr}, {"rope_theta", 1e6}, {"max_position_embeddings", 32'768U}});
    if (!run_.stated.contains("rope_theta"))
      run_.guesses.emplace_back("RoPE's base is 1,000,000, as in Mistral's own code");
    for (const char* length : {"max_seq_len", "max_position_embeddings"}) {
      if (count(length) > 0) run_.assumed["max_position_embeddings"] = count(length);
    }
    return std::move(run_);
  }

 private:
  [[nodiscard]] std::optional<bool> flag(const std::string& name) const {
    return json::find_flag(arguments_, "/" + name);
  }
  [[nodiscard]] std::uint64_t count(const std::string& name) const {
    return json::find_unsigned(arguments_, "/" + name).value_or(0);
  }

  void take(const std::string& argument, const char* field) {
    if (const Json* value = json::find(arguments_, "/" + argument); value != nullptr && value->is_number())
      run_.stated[field] = *value;
  }

  void read_params() {
    take("n_layers", "num_hidden_layers");
    take("dim", "hidden_size");
    take("n_heads", "num_attention_heads");
    take("n_heads", "num_key_value_heads");
    take("n_kv_heads", "num_key_value_heads");
    take("head_dim", "head_dim");
    take("norm_eps", "rms_norm_eps");
    take("rope_theta", "rope_theta");
    run_.assumed["tie_word_embeddings"] = false;
    run_.has_silu = true;
    run_.attended_length = any_length;
  }

  // Megatron-LM, Megatron Bridge and NeMo each have their own names for Llama 3's scaling.
  void read_megatron_scaling() {
    const std::optional<bool> is_scaled = arguments_.contains("scale_factor") ? true
                                          : flag("use_rope_scaling")          ? flag("use_rope_scaling")
                                                                              : flag("rope_scaling");
    const Json factor = arguments_.value("scale_factor", arguments_.value("rope_scaling_factor", Json()));
    if (is_scaled == true) run_.stated["rope_scaling"] = llama3_scaling(factor.is_number() ? factor : Json(8.0));
    for (const auto& [argument, field] : {std::pair("low_freq_factor", "low_freq_factor"),
                                          {"high_freq_factor", "high_freq_factor"},
                                          {"old_context_len", "original_max_position_embeddings"}}) {
      if (const Json value = arguments_.value(argument, Json()); is_scaled == true && value.is_number())
        run_.stated["rope_scaling"][field] = value;
    }
    // Up to 0.19, pretrain_gpt.py does not pass the factor on.
    if (flag("use_rope_scaling") == true && factor.is_number() && factor != 8)
      run_.doubts.push_back(fmt::format(
          "the run obeyed its rope_scaling_factor of {}, which older versions replace by 8", factor.dump()));
    if (is_scaled == false) run_.stated["rope_scaling"] = nullptr;
  }

  // Only the null tokenizer's size is on record, and at first it added one token to it. Any other keeps its padding.
  void read_megatron_vocabulary() {
    if (json::find_string(arguments_, "/tokenizer_type") == "NullTokenizer" && count("vocab_size") > 0) {
      run_.least_vocabulary = count("vocab_size");
      run_.assumed["vocab_size"] = count("vocab_size") + (arguments_.contains("null_tokenizer_eod_id") ? 0 : 1);
    }
    if (count("make_vocab_size_divisible_by") > 0)
      run_.most_padding =
          count("make_vocab_size_divisible_by") * std::max<std::uint64_t>(count("tensor_model_parallel_size"), 1);
  }

  const Json& arguments_;
  RunSettings run_;
};

}  // namespace

RunSettings run_settings_of(const Dialect& dialect) {
  if (!dialect.arguments || !dialect.arguments->is_object()) return {.has_silu = dialect.name == "torchtitan"};
  ArgumentReader reader(*dialect.arguments);
  RunSettings run = dialect.name == "megatron" ? std::move(reader).of_megatron()
                    : dialect.name == "meta"   ? std::move(reader).of_meta()
                                               : std::move(reader).of_mistral();
  if (run.unhandled.empty()) run.unhandled = first_unhandled(*dialect.arguments, dialect_table(dialect.name));
  return run;
}

}  // namespace ckpt_doctor::conversion
