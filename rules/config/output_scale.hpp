#pragma once

#include "analysis/context/audits.hpp"
#include "formats/json/json.hpp"

namespace ckpt_doctor::rules {

// Version 4 scales the logits of T5's family whenever the head is tied. Version 5 has a field of its own for that, and
// never scales those of mT5.
inline bool was_saved_without_output_scale(const Context& context) {
  const Json& config = context.checkpoint.config();
  return json::find_flag(config, "/scale_decoder_outputs") == false ||
         (json::find_string(config, "/model_type") == "mt5" && writer_version(context) == Version::transformers5);
}

}  // namespace ckpt_doctor::rules
