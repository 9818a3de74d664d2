#include "rules/tensors/bare_body.hpp"

#include <set>

#include "analysis/weights/rewriting.hpp"

namespace ckpt_doctor::rules {
namespace {

// Whether each tensor is known to be of the body, of a head, or of no use. One that wrongly stayed bare would be
// skipped without an error.
bool is_divided_for_certain(const std::vector<const Tensor*>& tensors, const Audit& audit,
                            const architecture::BareBody& body) {
  std::set<std::string_view> known(body.modules.begin(), body.modules.end());
  for (const std::size_t head : body.heads) known.insert(first_segment(tensors[head]->name));
  std::vector<bool> is_unused(tensors.size());
  for (const architecture::Unexpected& extra : audit.unexpected) is_unused[extra.stored] = true;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (!is_unused[i] && !known.contains(first_segment(tensors[i]->name))) return false;
  }
  return true;
}

}  // namespace

std::optional<edit::Rename> prefixing(const Context& context, const WeightSet& model,
                                      const architecture::BareBody& body) {
  const std::vector<const Tensor*>& tensors = context.tensors(model).all();
  if (!is_divided_for_certain(tensors, audit_of(context, model, Version::transformers4), body)) return std::nullopt;
  Strings names = names_of(tensors);
  for (std::string& name : names) {
    if (contains(body.modules, first_segment(name))) name.insert(0, body.prefix);
  }
  return rename_to(context, model, names);
}

}  // namespace ckpt_doctor::rules
