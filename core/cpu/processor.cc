#include "core/cpu/processor.h"

#include <hwy/targets.h>

#include <atomic>
#include <string_view>
#include <vector>

#include "core/cpu/instruction_sets.h"
#include "core/cpu/topology.h"
#include "core/cpu/tuning.h"
#include "doppio/detail/simd.h"
#include "doppio/error.h"

namespace doppio {
namespace {

// This processor, held down to one target.
struct Choice {
  cpu::Target target;
  cpu::Processor processor;
  cpu::Tuning tuning;
};

// Best first. Never destroyed, because a pool's threads may outlive main.
const std::vector<Choice>& Choices() {
  static const auto* const choices = [] {
    auto* const all = new std::vector<Choice>;
    cpu::Processor processor = cpu::FindCaches();
    for (const cpu::Target& target : cpu::UsableTargets()) {
      processor.isa = target.isa;
      processor.vector_bytes = target.vector_bytes;
      processor.vector_registers = target.vector_registers;
      all->push_back({target, processor, cpu::TuningFor(processor)});
    }
    return all;
  }();
  return *choices;
}

// Null until the first use. Loads acquire what the store released, which is the Choice.
std::atomic<const Choice*> chosen{nullptr};

const Choice& Chosen() {
  const Choice* choice = chosen.load(std::memory_order_acquire);
  if (choice == nullptr) [[unlikely]] {
    choice = &Choices().front();
    chosen.store(choice, std::memory_order_release);
  }
  return *choice;
}

}  // namespace

const cpu::Processor& cpu::ThisProcessor() { return Chosen().processor; }
const cpu::Tuning& cpu::ThisTuning() { return Chosen().tuning; }

std::string cpu::Describe() {
  const Processor& processor = ThisProcessor();
  const std::vector<CacheDomain> domains = CacheDomains();
  size_t cpus = 0;
  int cores = 0;
  for (const CacheDomain& domain : domains) {
    cpus += domain.cpus.size();
    cores += domain.cores;
  }
  const std::string name = ProcessorName();
  return Text("Processor: ", name.empty() ? "unknown" : name, '\n') +
         Text("SIMD targets: ", Join(SimdTargets()), '\n') +
         Text("SIMD target in use: ", Chosen().target.name, '\n') +
         Text("Caches: L1 ", processor.l1_bytes >> 10, " KiB, L2 ", processor.l2_bytes >> 10,
              " KiB per core, last level ", processor.last_level_bytes >> 10, " KiB\n") +
         Text("Usable: logical processors ", cpus, ", cores ", cores, ", cache domains ",
              domains.size(), '\n') +
         Text("Default threads: ", CoreCount(), '\n');
}

std::vector<std::string> SimdTargets() {
  std::vector<std::string> names;
  for (const Choice& choice : Choices()) names.emplace_back(choice.target.name);
  return names;
}

void UseSimdTarget(std::string_view name) {
  for (const Choice& choice : Choices()) {
    if (name.empty() || name == choice.target.name) {
      // Highway gives better targets lower bits.
      hwy::DisableTargets(name.empty() ? 0 : choice.target.highway_bit - 1);
      chosen.store(&choice, std::memory_order_release);
      return;
    }
  }
  Fail("there is no SIMD target ", Quoted(name), " on this CPU; it has ", Join(SimdTargets()));
}

}  // namespace doppio
