#include "analysis/context/adapters.hpp"

#include "analysis/context/cache.hpp"
#include "analysis/loaders/loaders.hpp"

namespace ckpt_doctor {

const LoraView& lora_of(const Context& context, const WeightSet& adapter) {
  std::shared_ptr<const LoraView>& known = context.cache().lora;
  if (known) return *known;
  auto view = std::make_shared<LoraView>(context.checkpoint, context.tensors(adapter).all());
  if (const WeightSet* base = base_weights(context); base != nullptr && view->config.variant_field().empty())
    view->fits =
        lora::fit_best(base->tensors(), context.settings.base.checkpoint->config(), view->adapter, view->config);
  known = std::move(view);
  return *known;
}

const WeightSet* base_weights(const Context& context) {
  const auto& base = context.settings.base.checkpoint;
  return base && context.settings.base.obstacle.empty() ? primary_set(*base, Library::transformers) : nullptr;
}

}  // namespace ckpt_doctor
