// auto-round, which writes GPTQ's or AWQ's tensors, as its packing_format says.

#include "lib/checkpoint/rules/rules.h"
#include "lib/core/error.h"

namespace qk::checkpoint {

std::unique_ptr<const Rules> auto_round_rules(const Settings &settings, Warnings &warnings) {
  // Early releases have no such setting. Only symmetric zero points then reveal how they are
  // stored.
  const std::string_view packing =
      settings.unanimous_choice({"packing_format"},
                                {"auto_round:auto_gptq", "auto_round:gptq", "auto", "auto_round",
                                 "auto_round:gptqmodel", "auto_round:auto_awq", "auto_round:awq"},
                                "auto", "how the layers are stored");
  require(settings.has("packing_format") || settings.boolean("sym", false), settings.place(),
          " has no packing_format");
  Schemes schemes = read_qweight_settings(settings, warnings);
  if (packing.ends_with("awq")) {
    return awq_rules(std::move(schemes));
  }
  const bool stores_zeros_as_they_are = packing == "auto_round" || packing.ends_with("gptqmodel");
  const std::string_view implied = stores_zeros_as_they_are ? "gptq_v2" : "gptq";
  const std::string_view stated = settings.unanimous_choice(
      {"checkpoint_format"}, {"gptq", "gptq_v2"}, implied, "the version of GPTQ");
  require(stated == implied, "checkpoint_format in ", settings.place(), " is \"", stated,
          "\", but packing_format \"", packing, "\" means \"", implied, '"');
  return gptq_rules(std::move(schemes), {.version = stores_zeros_as_they_are ? 2 : 1});
}

}  // namespace qk::checkpoint
