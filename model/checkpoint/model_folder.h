#pragma once

#include <filesystem>
#include <string>

#include "base/json.h"

// A model is a folder, or a repo id in the Hugging Face cache. Nothing here uses the network.
namespace dspark {

/// The folder `name`, starting from `from`, or else the cached snapshot of the repo id `name`, which may end in
/// "@REVISION". If there is neither, the former: only a command that reads the model refuses it.
std::filesystem::path find_model(const std::string& name, const std::filesystem::path& from = {});

/// For people: the repo id and commit of a cached snapshot, or else the folder.
std::string model_name(const std::filesystem::path& folder);

/// A file that cannot be examined is not missing: opening it gives the reason.
bool is_missing(const std::filesystem::path& path);

/// Refuses a path that is not a folder.
void check_model_folder(const std::filesystem::path& folder);

/// How to get one file of the model, and no other; or, without a name, all of them.
std::string download_advice(const std::filesystem::path& folder, const std::string& file);

/// The folder's config.json.
JsonValue read_model_config(const std::filesystem::path& folder);
/// One without keys if there is none, as in a folder with only the shards that a drafter borrows from.
JsonValue read_model_config_if_any(const std::filesystem::path& folder);

}  // namespace dspark
