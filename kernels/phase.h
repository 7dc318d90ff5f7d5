#pragma once

namespace dspark {

/// Names a stretch of work for NVIDIA's profilers, as an NVTX range. Without one attached, it costs nanoseconds.
class Phase {
 public:
  explicit Phase(const char* name) { enter(name); }
  Phase(const Phase&) = delete;
  Phase& operator=(const Phase&) = delete;
  ~Phase() { leave(); }

 private:
  static void enter(const char* name);
  static void leave();
};

}  // namespace dspark
