#include "formats/trainer_state.hpp"

namespace ckpt_doctor {
namespace {

// The bare word or number after the first such key; empty if there is none.
std::string_view value_after(std::string_view text, std::string_view key) {
  const std::size_t start = text.find(key);
  if (start == std::string_view::npos) return {};
  text.remove_prefix(start + key.size());
  return trim(text.substr(0, text.find_first_of(",}")));
}

bool is_non_finite(std::string_view value) { return is_one_of(value, {"NaN", "Infinity", "-Infinity"}); }

}  // namespace

TrainerLog read_trainer_log(std::string_view tail) {
  TrainerLog log;
  tail = trim(tail);
  // Trainer indents all but the outermost braces.
  log.is_cut = !tail.ends_with('}') || (has(tail, "\n") && !tail.ends_with("\n}"));
  constexpr std::string_view loss_key = "\"loss\":";
  const std::size_t last = tail.rfind(loss_key);
  const std::size_t start = last == std::string_view::npos ? last : tail.rfind('{', last);
  if (start == std::string_view::npos) return log;
  const std::string_view entry = tail.substr(start, tail.find('}', last) - start);
  const std::string_view loss = value_after(entry, loss_key);
  // By default Trainer logs 0 in place of a NaN loss. A NaN gradient alone is a step that float16 training skipped.
  if (is_non_finite(loss)) log.divergence = "a loss of " + std::string(loss);
  if (is_one_of(loss, {"0", "0.0"}) && value_after(entry, "\"grad_norm\":") == "NaN")
    log.divergence = "a loss of 0 and a gradient of NaN";
  log.step = parse_number(value_after(entry, "\"step\":"));
  return log;
}

}  // namespace ckpt_doctor
