#pragma once

#include <string>

namespace ckpt_doctor::testing {

// A sound chat template, with that Jinja after and before each message.
inline std::string template_with(const std::string& end = "<|im_end|>", const std::string& start = "<|im_start|>") {
  return "{% for m in messages %}" + start + "{{ m.role }}\n{{ m.content }}" + end +
         "{% endfor %}{% if add_generation_prompt %}" + start + "assistant\n{% endif %}";
}

}  // namespace ckpt_doctor::testing
