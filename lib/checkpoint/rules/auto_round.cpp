// auto-round, which writes GPTQ's or AWQ's tensors, as its packing_format says.

#include "lib/checkpoint/rules/rules.h"

namespace qk::checkpoint {

std::unique_ptr<const Rules> auto_round_rules(const Settings &settings, Warnings &warnings) {
  // Early releases have no such setting. Only symmetric zero points then reveal how they are
  // stored.
  const std::string_view packing =
      settings.choice("packing_format",
                      {"auto_round:auto_gptq", "auto_round:gptq", "auto", "auto_round",
                       "auto_round:gptqmodel", "auto_round:auto_awq", "auto_round:awq"},
                      settings.boolean("sym", false) ? "auto" : "");
  Schemes schemes = read_qweight_settings(settings, warnings);
  if (packing.ends_with("awq")) {
    return awq_rules(std::move(schemes));
  }
  const bool stores_zeros_as_they_are = packing == "auto_round" || packing.ends_with("gptqmodel");
  return gptq_rules(std::move(schemes), {.version = stores_zeros_as_they_are ? 2 : 1});
}

}  // namespace qk::checkpoint
