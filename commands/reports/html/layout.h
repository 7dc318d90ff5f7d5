#pragma once

#include <string>
#include <vector>

#include "commands/reports/html/charts.h"
#include "commands/reports/text_table.h"

// The parts that the report's sections are made of.

namespace dspark {

/// One headline figure.
Html tile(std::string_view name, std::string_view figure, std::string_view detail);
/// A chart, with what it shows and how to read it.
Html card(std::string_view title, std::string_view caption, const Html& chart);
/// A card of bars across. Empty without any.
Html bar_card(std::string_view title, std::string_view caption, std::span<const Bar> bars, double top = 0);
Html table_of(const TextTable& table);
/// Empty without causes.
Html low_acceptance_notice(const std::vector<std::string>& causes);

/// The `acceptance_length` of `figures`, which must have one, with its interval.
Bar acceptance_bar(std::string label, const ResultJson& figures);

struct Section {
  std::string title;
  /// Above the figures.
  Html notices;
  Html tiles;
  Html cards;
  /// Below the cards.
  Html details;
};

/// With the hardware, the warnings and the experiment of `results`, the file that the section shows.
Html lay_out(const Section& section, const ResultJson& results);

}  // namespace dspark
