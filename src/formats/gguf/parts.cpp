#include <set>

#include "formats/gguf/faults.hpp"
#include "formats/gguf/model.hpp"

namespace ckpt_doctor::gguf {
namespace {

void note_unknown_types(const WeightFile& file, FindingList& findings) {
  const Strings& names = gguf_header_of(file).of_unknown_types;
  if (names.empty()) return;
  const TensorLookup tensors(pointers_to(file.tensors));
  std::set<std::string> types;
  for (const std::string& name : names) types.emplace(tensors.find(name)->type_name());
  const std::string unknown = listing({types.begin(), types.end()});
  Finding& finding = findings.add(Severity::note, file.name, "{} has {} of {}, which ckpt-doctor does not know",
                                  file.name, count_of(names.size(), "tensor"), unknown);
  finding.details = {"A newer llama.cpp or a fork may have written it. One that lacks the type refuses the file."};
  finding.tensors = names;
  for (const Aspect aspect : {Aspect::files, Aspect::values})
    findings.unchecked(aspect, fmt::format("GGUF's {} is not known", unknown));
}

Strings faults_of_part(const GgufHeader& header, std::uint64_t place, std::uint64_t count) {
  Strings faults;
  // Of a later part, llama.cpp reads only the number.
  for (const auto& [key, wanted] : {std::pair("split.no", place), std::pair("split.count", count)}) {
    const GgufValue* value = header.find(key);
    if (place > 0 && std::string_view(key) != "split.no") continue;
    if (value == nullptr) {
      faults.push_back(fmt::format("it has no {}", key));
    } else if (!value->is(GgufScalar::u16) || value->number() != wanted) {
      faults.push_back(
          fmt::format("{} is the {} {}, and must be the u16 {}", key, value->type_name(), value->excerpt(), wanted));
    }
  }
  return faults;
}

}  // namespace

void note_gaps(const GgufModel& model, FindingList& findings) {
  const WeightSet& set = model.set;
  for (const WeightFile& file : set.files) note_unknown_types(file, findings);
  const GgufHeader& header = model.header;
  if (!header.is_whole || header.kind == GgufKind::later_part) {
    for (const Aspect aspect : {Aspect::architecture, Aspect::tokenizer})
      findings.unchecked(aspect, fmt::format("the keys of {} could not be read", set.name()));
  } else if (header.kind == GgufKind::vocabulary) {
    findings.add(Severity::note, set.name(), "{} holds only a vocabulary, and no model", set.name());
    findings.unchecked(Aspect::tokenizer, "a vocabulary without a model is not judged");
  } else if (header.kind != GgufKind::model && header.kind != GgufKind::lora) {
    findings.unchecked(Aspect::architecture, fmt::format("{} is no language model", set.name()));
  } else if (!model.has_all_parts) {
    findings.unchecked(Aspect::architecture, fmt::format("a part of {} could not be read", set.name()));
  }
}

void check_name(const WeightSet& set, FindingList& findings) {
  const GgufHeader& header = gguf_header_of(set.files[0]);
  if (set.layout != Layout::single || header.number("split.count").value_or(0) < 2) return;
  const SplitName wanted{"NAME", header.number("split.no").value_or(0) + 1, header.number("split.count").value_or(0)};
  findings
      .add(Severity::error, set.name(), "{} is part {} of {}, and llama.cpp finds the others only by their names",
           set.name(), wanted.number, wanted.count)
      .help = fmt::format("name it {}, and the other parts alike", wanted.name_of(wanted.number));
}

void check_parts(const WeightSet& set, FindingList& findings) {
  const GgufHeader& first = gguf_header_of(set.files[0]);
  if (const GgufValue* count = first.find("split.count");
      set.layout == Layout::single && count != nullptr && !count->is(GgufScalar::u16))
    findings.add(Severity::error, set.name(), "{} has split.count as {}, and llama.cpp needs u16", set.name(),
                 count->type_name());
  if (set.layout == Layout::single) return;
  bool are_all_read = true;
  std::map<std::string_view, const WeightFile*> homes;
  Strings repeated;
  for (std::size_t place = 0; place < set.files.size(); ++place) {
    const WeightFile& file = set.files[place];
    const GgufHeader& header = gguf_header_of(file);
    are_all_read = are_all_read && header.is_whole;
    if (!header.is_whole) continue;
    if (const Strings faults = faults_of_part(header, place, set.files.size()); !faults.empty())
      findings.add(Severity::error, file.name, "{} is not the part that its name says: {}", file.name, listing(faults));
    for (const Tensor& tensor : file.tensors) {
      if (homes.try_emplace(tensor.name, &file).first->second != &file) repeated.emplace_back(tensor.name);
    }
  }
  if (!repeated.empty()) {
    Finding& finding = findings.add(Severity::error, set.name(), "{} in two parts of {}",
                                    count_is(repeated.size(), "tensor"), set.name());
    finding.list_tensors(std::move(repeated));
  }
  const GgufValue* total = first.find("split.tensors.count");
  if (are_all_read && (total == nullptr || !total->is(GgufScalar::i32) || total->number() != homes.size())) {
    findings.add(Severity::error, set.name(), "the parts of {} hold {}, and its split.tensors.count is {}", set.name(),
                 count_of(homes.size(), "tensor"),
                 total == nullptr ? "absent" : fmt::format("the {} {}", total->type_name(), total->excerpt()));
  }
  for (Finding& finding : findings.found) finding.help = "download all parts again, from one revision";
}

}  // namespace ckpt_doctor::gguf
