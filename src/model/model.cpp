#include "model/model.hpp"

namespace ckpt_doctor {

std::string TemplateCopy::label() const {
  if (file.ends_with(".jinja")) return file;
  return fmt::format("the {}template in {}", name == "default" ? "" : name + " ", file);
}

}  // namespace ckpt_doctor
