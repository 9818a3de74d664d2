#include <cstdint>
#include <cstdlib>
#include <iostream>

#include "base/path.hpp"
#include "fuzz/targets.hpp"
#include "support/files.hpp"

// Under the name fuzz_TARGET this fuzzes that target, after writing its seeds to $CKPT_DOCTOR_SEEDS if that is set.
// Under any other name it lists the targets.
namespace {

using ckpt_doctor::fuzz::Fuzzed;

const ckpt_doctor::fuzz::Target* chosen = nullptr;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names
extern "C" {

std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

int LLVMFuzzerInitialize(int* /*count*/, char*** arguments) {
  using namespace ckpt_doctor;
  constexpr std::string_view prefix = "fuzz_";
  const std::string_view program = base_name(**arguments);
  if (!program.starts_with(prefix)) {
    for (const fuzz::Target& target : fuzz::targets()) std::cout << target.name << "\n";
    std::exit(0);
  }
  chosen = &fuzz::target_named(program.substr(prefix.size()));
  if (const char* folder = std::getenv("CKPT_DOCTOR_SEEDS")) {
    for (const std::string& seed : chosen->seeds())
      write_whole_file(join_path(folder, "seed-" + std::to_string(std::hash<std::string>()(seed))), seed);
  }
  return 0;
}

std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t most, unsigned seed) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  ckpt_doctor::fuzz::Random random(seed);
  if (chosen->fuzzed == Fuzzed::none || (chosen->mutate != nullptr && random() % 4 != 0)) {
    const std::string changed = chosen->mutate(input, random);
    if (changed != input && changed.size() <= most) return changed.copy(reinterpret_cast<char*>(data), most);
  }
  if (chosen->fuzzed == Fuzzed::none) return size;
  const std::size_t kept = chosen->fuzzed == Fuzzed::all ? 0 : input.find('\n') + 1;
  return kept < most ? kept + LLVMFuzzerMutate(data + kept, size - kept, most - kept) : size;
}

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  // libFuzzer tries an empty input of its own accord.
  if (chosen->fuzzed == Fuzzed::all || !input.empty()) chosen->run(input);
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
