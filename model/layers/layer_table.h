#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "model/layers/mla_shape.h"
#include "model/weights/weight_table.h"

namespace dspark {

/// A whole vector.
inline Slice vector_slice(TensorName name, int width) { return {std::move(name), {}, whole(width)}; }

/// Adds one layer's weights to a table. It knows the modules that a drafter's layers and a target's have in common.
struct LayerTable {
  WeightTable& table;
  int index = 0;
  /// Of its tensors' names, such as "layers.3.".
  std::string prefix;
  int hidden = 0;

  TensorName weight(std::string_view module) const;

  /// The reference is valid until the next is added.
  WeightSpec& add(const char* name, std::vector<Slice> slices, WeightFormat format = WeightFormat::kBf16) const;
  void add_floats(const char* name, std::vector<Slice> slices) const { add(name, std::move(slices)).fp32 = true; }

  /// Those before attention and before the MLP.
  void add_norms() const;
  /// `alias` is what some exporters call the module, if anything.
  void add_mlp(std::string_view module, std::string_view alias, const Axis& inner,
               WeightFormat format = WeightFormat::kBf16) const;

  /// The query's, if it has a latent, and the cache row's.
  std::vector<Slice> latent_projections(const MlaShape& mla) const;
  /// All of MLA that follows those, apart from the cache row's norm.
  void add_mla_heads(const MlaShape& mla, Range heads, WeightFormat format) const;
};

}  // namespace dspark
