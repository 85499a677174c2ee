// The tensors whose names begin with one module's, and the rules that make a layer of them.
#pragma once

#include <functional>
#include <initializer_list>
#include <list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lib/checkpoint/entry.h"
#include "lib/core/tensor.h"
#include "lib/text/messages.h"

namespace qk::checkpoint {

// The same bytes where the host can read them.
using OnHost = std::function<const void *(const void *memory, int64_t bytes)>;

inline constexpr int64_t kAnySize = Tensor::kAnySize;
inline constexpr std::initializer_list<DType> kIndexTypes = {DType::kInt32, DType::kInt64};

// A tensor's *role* is the rest of its name, such as "qweight".
class Module {
 public:
  Module(std::string name, Inventory &inventory, const OnHost &on_host, Warnings &warnings);

  [[nodiscard]] const std::string &name() const { return entry_.name; }
  [[nodiscard]] Warnings &warnings() const { return warnings_; }

  // Among those not yet taken.
  [[nodiscard]] StoredTensor *find(std::string_view role) const;
  [[nodiscard]] bool has(std::string_view role) const { return find(role) != nullptr; }

  // Moves a tensor from the inventory to the layer. Each refuses one that is absent.
  StoredTensor &take(std::string_view role);
  StoredTensor &take(std::string_view role, std::initializer_list<DType> types,
                     std::initializer_list<int64_t> shape, std::string_view meaning);
  void take_if_there(std::initializer_list<std::string_view> roles);
  // For a tensor that belongs to the layer, but is not packed.
  void leave_out(const StoredTensor &taken);
  // Adds an int64 vector that the checkpoint does not hold.
  void add(std::string_view role, std::vector<int64_t> values);

  // These two change the inventory, and refuse a name that is there already.
  void put(std::string_view role, StoredTensor tensor);
  void rename(std::string_view role, std::string_view new_role);  // if it is there

  // The elements of a tensor of rank 2 or less, row by row. Nothing if the host gave no data.
  [[nodiscard]] std::optional<std::vector<int32_t>> words(const StoredTensor &tensor) const;
  [[nodiscard]] std::optional<std::vector<int64_t>> integers(const StoredTensor &tensor) const;
  [[nodiscard]] std::optional<std::string> text(const StoredTensor &tensor) const;
  // Takes a tensor of one element, and leaves it out.
  std::optional<double> take_number(std::string_view role);

  // Refuses a tensor of the module that no rule has taken, since it may change what the layer
  // means.
  Entry layer(int64_t n, int64_t k, std::string scheme, const Packing &packing);

 private:
  template <typename Element>
  std::optional<std::vector<Element>> elements(const StoredTensor &tensor) const;

  Inventory &inventory_;
  const OnHost &on_host_;
  Warnings &warnings_;
  Entry entry_;
  std::list<StoredTensor> taken_;
  std::vector<const StoredTensor *> left_out_;
};

// One writer's way to store layers. Making it checks the settings that hold for them all.
class Rules {
 public:
  virtual ~Rules() = default;

  // Called for every module first. It puts in slices of the tensors that hold several layers.
  virtual void unstack(Module & /*module*/) const {}

  // Whether the module is such a layer, or what remains of one.
  [[nodiscard]] virtual bool claims(const Module &module) const = 0;
  virtual Entry layer(Module &module) const = 0;

  // What the settings ask of the activations of a layer whose weights they do not describe.
  [[nodiscard]] virtual qk_x_precision x_precision_of(std::string_view /*layer*/) const {
    return 0;
  }
};

// As in "int32 [16, 128]".
std::string type_and_shape(const StoredTensor &tensor);

}  // namespace qk::checkpoint
