dspark_layer(base float_types.cc progress.cc)
target_link_libraries(dspark_base PUBLIC fmt::fmt nlohmann_json::nlohmann_json spdlog::spdlog Threads::Threads)
