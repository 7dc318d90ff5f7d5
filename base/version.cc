#include "base/version.h"

namespace dspark {

std::string_view version() { return DSPARK_VERSION; }

}  // namespace dspark
