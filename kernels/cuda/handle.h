#pragma once

#include <memory>
#include <type_traits>

namespace dspark::cuda {

template <auto kDestroy>
struct Destroyer {
  template <class Raw>
  void operator()(Raw raw) const {
    kDestroy(raw);
  }
};

/// Owns one of a C library's opaque pointers.
template <class Raw, auto kDestroy>
using Handle = std::unique_ptr<std::remove_pointer_t<Raw>, Destroyer<kDestroy>>;

}  // namespace dspark::cuda
