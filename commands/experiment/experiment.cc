#include "commands/experiment/experiment.h"

#include <nlohmann/json.hpp>

#include <string>
#include <type_traits>

#include "commands/experiment/experiment_keys.h"
#include "commands/experiment/result_json.h"

namespace dspark {
namespace {

ResultJson value_of(const std::filesystem::path& path) {
  return path.empty() ? ResultJson() : ResultJson(path.string());
}
ResultJson value_of(Seconds seconds) { return seconds.count(); }
ResultJson value_of(float number) { return as_printed(number); }

template <class T>
ResultJson value_of(const T& value) {
  if constexpr (std::is_enum_v<T>) {
    return name_of(value);
  } else {
    return value;
  }
}

template <class T>
ResultJson value_of(const std::vector<T>& values) {
  ResultJson list = ResultJson::array();
  for (const T& value : values) list.push_back(value_of(value));
  return list;
}

template <class T>
ResultJson value_of(const std::optional<T>& value) {
  return value ? value_of(*value) : ResultJson();
}

}  // namespace

ResultJson to_json(const Experiment& experiment) {
  ResultJson json;
  for_each_key(experiment, [&]<class Rule = Limits>(const std::string& name, const auto& field, const Rule& rule = {}) {
    const size_t dot = name.find('.');
    ResultJson& value = json[name.substr(0, dot)][name.substr(dot + 1)];
    value = value_of(field);
    if constexpr (std::is_same_v<Rule, Limits>) {
      if (value.is_null() && rule.unset != nullptr) value = rule.unset;
    }
  });
  return json;
}

}  // namespace dspark
