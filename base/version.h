#pragma once

#include <string_view>

namespace dspark {

/// The version of this build of dspark, such as "0.1.0".
std::string_view version();

}  // namespace dspark
