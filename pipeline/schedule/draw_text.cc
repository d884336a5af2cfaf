#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "pipeline/schedule/draw.h"
#include "pipeline/schedule/drawing_hints.h"

namespace weft {
namespace {

constexpr int kMostLines = 48;
constexpr int kMostBands = 6;
constexpr int kMargin = 10;  // "rank 4095 "

// Of the terminal's 256, by kind and shade. All are light enough for black letters.
constexpr std::array<std::array<int, 2>, 4> kBackgrounds = {
    {{75, 153}, {214, 223}, {77, 157}, {204, 218}}};

struct Glyph {
  char letter = '.';
  int background = 0;  // None.
};
using Line = std::vector<Glyph>;

Glyph GlyphOf(ActionKind kind, bool second_shade) {
  const char letter = kActionLetters[static_cast<size_t>(kind)];
  return {second_shade ? absl::ascii_tolower(letter) : letter,
          kBackgrounds[static_cast<size_t>(kind)][second_shade]};
}

class TextPainter {
 public:
  TextPainter(const Simulation& simulation, const TerminalStyle& style)
      : simulation_(simulation),
        hints_(simulation),
        colour_(style.colour),
        ranks_(static_cast<int>(simulation.rows.size())),
        width_(std::max(style.columns - kMargin, 20)),
        length_(width_) {
    // Each action's label is followed by a space if there is room.
    const int most_bands = std::min(kMostBands, kMostLines / (ranks_ + 2));
    for (const int cell : {hints_.microbatch_digits + 2, hints_.microbatch_digits + 1}) {
      const int whole_cells = width_ / cell * cell;
      const double length = std::round(simulation.makespan / hints_.shortest * cell);
      if (length > whole_cells * std::max(most_bands, 1)) continue;
      names_actions_ = true;
      width_ = whole_cells;
      length_ = static_cast<int>(length);
      break;
    }
    column_time_ = simulation.makespan / length_;
  }

  std::string Paint() const {
    const int stride = (ranks_ + kMostLines - 1) / kMostLines;
    std::vector<std::string> bands((length_ + width_ - 1) / width_);
    for (int rank = 0; rank < ranks_; rank += stride) {
      const Line line =
          names_actions_ ? Named(simulation_.rows[rank]) : Sliced(simulation_.rows[rank]);
      std::string label = absl::StrCat("rank ", rank);
      label.resize(kMargin, ' ');
      for (int band = 0; band < std::ssize(bands); ++band)
        absl::StrAppend(&bands[band], label, Text(line, band * width_, EndOf(band)), "\n");
    }
    std::string text;
    for (int band = 0; band < std::ssize(bands); ++band)
      absl::StrAppend(&text, bands[band], Axis(band), "\n\n");
    absl::StrAppend(&text, Legend());
    if (stride > 1) absl::StrAppend(&text, "One rank in ", stride, " is shown.\n");
    return text;
  }

 private:
  int EndOf(int band) const { return std::min((band + 1) * width_, length_); }

  Glyph GlyphFor(const Action& action) const {
    return GlyphOf(action.kind, hints_.is_second_shade[action.stage]);
  }

  Line Named(const std::vector<TimedAction>& row) const {
    Line line(length_);
    for (const auto& [action, start, end] : row) {
      const Glyph glyph = GlyphFor(action);
      const std::string name = glyph.letter + std::to_string(action.microbatch);
      const int first = static_cast<int>(std::lround(start / column_time_));
      const int count = static_cast<int>(std::lround(end / column_time_)) - first;
      // If rounding leaves too few columns, show only the letter: part of a number would mislead.
      const int shown = count < std::ssize(name) ? 1 : static_cast<int>(name.size());
      for (int at = 0; at < count; ++at)
        line[first + at] = {at < shown ? name[at] : ' ', glyph.background};
    }
    return line;
  }

  // Each column stands for a slice of time, and shows one of the things that happen in it. The time
  // of the others is carried over to later columns, so that short actions and gaps appear in
  // proportion to their total time.
  Line Sliced(const std::vector<TimedAction>& row) const {
    constexpr size_t kIdle = 8;  // After each kind in each shade.
    std::array<double, kIdle + 1> owed = {};
    Line line(length_);
    auto first = row.begin();
    for (int column = 0; column < length_; ++column) {
      const double from = column * column_time_;
      const double to = from + column_time_;
      while (first != row.end() && first->end <= from) ++first;
      std::array<double, kIdle + 1> shares = {};
      shares[kIdle] = 1;
      for (auto timed = first; timed != row.end() && timed->start < to; ++timed) {
        const auto& [action, start, end] = *timed;
        const double share = (std::min(end, to) - std::max(start, from)) / column_time_;
        shares[2 * static_cast<size_t>(action.kind) + hints_.is_second_shade[action.stage]] +=
            share;
        shares[kIdle] -= share;
      }
      size_t shown = std::ranges::max_element(shares) - shares.begin();
      for (size_t each = 0; each <= kIdle; ++each) owed[each] += shares[each];
      for (size_t each = 0; each <= kIdle; ++each) {
        if (shares[each] > 1e-6 && owed[each] > owed[shown]) shown = each;
      }
      owed[shown] -= 1;
      if (shown != kIdle)
        line[column] = GlyphOf(static_cast<ActionKind>(shown / 2), shown % 2 == 1);
    }
    return line;
  }

  std::string Text(const Line& line, int from, int to) const {
    constexpr std::string_view kReset = "\x1b[0m";
    std::string text;
    int background = 0;
    for (int column = from; column < to; ++column) {
      if (colour_ && line[column].background != background) {
        background = line[column].background;
        text += background == 0 ? kReset : absl::StrCat("\x1b[38;5;16;48;5;", background, "m");
      }
      text += line[column].letter;
    }
    if (background != 0) text += kReset;
    return text;
  }

  // The times at the two ends of a band.
  std::string Axis(int band) const {
    std::string axis = "time";
    axis.resize(kMargin, ' ');
    absl::StrAppend(&axis, band * width_ * column_time_, " ");
    const std::string end = absl::StrCat(EndOf(band) * column_time_);
    const int gap =
        kMargin + EndOf(band) - band * width_ - static_cast<int>(axis.size() + end.size());
    return absl::StrCat(axis, std::string(std::max(gap, 0), ' '), end);
  }

  std::string Legend() const {
    std::string text;
    for (size_t kind = 0; kind < pipeline::kActionNames.size(); ++kind) {
      if (!hints_.has_kind[kind]) continue;
      const Line key = {GlyphOf(static_cast<ActionKind>(kind), false)};
      absl::StrAppend(&text, Text(key, 0, 1), " ", pipeline::kActionNames[kind], "   ");
    }
    text += ". idle\n";
    if (hints_.has_chunks) text += "Every second stage of a rank is in lower case.\n";
    if (!names_actions_)
      absl::StrAppend(&text, "A column stands for ", column_time_, " units of time.\n");
    return text;
  }

  const Simulation& simulation_;
  const pipeline::DrawingHints hints_;
  const bool colour_;
  const int ranks_;
  int width_;   // Of one band, in columns.
  int length_;  // Of all the bands together.
  bool names_actions_ = false;
  double column_time_;
};

}  // namespace

std::string DrawAsText(const Simulation& simulation, const TerminalStyle& style) {
  if (simulation.makespan == 0) return "No action takes any time.\n";
  return TextPainter(simulation, style).Paint();
}

}  // namespace weft
