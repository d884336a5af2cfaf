#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/substitute.h"
#include "pipeline/schedule/draw.h"
#include "pipeline/schedule/drawing_hints.h"

namespace weft {
namespace {

// In pixels.
constexpr double kLeft = 76;
constexpr double kRight = 32;
constexpr double kTop = 44;
constexpr double kBottom = 64;
constexpr double kRowHeight = 24;
constexpr double kRowPitch = 28;
constexpr double kLetterWidth = 7;
constexpr double kNarrowestPlot = 720;
constexpr double kWidestPlot = 2400;

// By kind and shade.
constexpr std::array<std::array<std::string_view, 2>, 4> kFills = {{{"#6aa9e9", "#c0dcf7"},
                                                                    {"#f2b04e", "#fae0b4"},
                                                                    {"#6cc08b", "#c2e8cf"},
                                                                    {"#e98383", "#f7c9c9"}}};
constexpr std::string_view kIdleFill = "#eeeeee";

// The smallest of 1, 2, 5, 10, 20 and so on that is at least `least`.
double RoundStep(double least) {
  const double power = std::pow(10, std::floor(std::log10(least)));
  for (const double factor : {1, 2, 5}) {
    if (factor * power >= least) return factor * power;
  }
  return 10 * power;
}

class SvgPainter {
 public:
  explicit SvgPainter(const Simulation& simulation)
      : simulation_(simulation),
        hints_(simulation),
        duration_(simulation.makespan > 0 ? simulation.makespan : 1),
        number_width_((hints_.microbatch_digits + 1) * kLetterWidth),
        plot_width_(hints_.shortest > 0
                        ? std::clamp(std::ceil(duration_ / hints_.shortest * number_width_) + 1,
                                     kNarrowestPlot, kWidestPlot)
                        : kNarrowestPlot),
        plot_bottom_(kTop + kRowPitch * simulation.rows.size()) {}

  std::string Paint(std::string_view title) && {
    absl::SubstituteAndAppend(
        &svg_,
        R"(<svg xmlns="http://www.w3.org/2000/svg" width="$0" height="$1" viewBox="0 0 $0 $1" )"
        R"(font-family="sans-serif" font-size="11">)"
        "\n"
        R"(<rect width="$0" height="$1" fill="white"/>)"
        "\n"
        R"(<text x="$2" y="26" font-size="14">$3</text>)"
        "\n",
        kLeft + plot_width_ + kRight, plot_bottom_ + kBottom, kLeft,
        absl::StrReplaceAll(title, {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}}));
    for (size_t rank = 0; rank < simulation_.rows.size(); ++rank) Row(rank);
    Axis();
    Legend();
    return absl::StrCat(svg_, "</svg>\n");
  }

 private:
  double X(double time) const { return kLeft + time / duration_ * plot_width_; }

  void Box(double x, double y, double width, double height, std::string_view fill,
           std::string_view tooltip = {}) {
    absl::SubstituteAndAppend(&svg_, R"(<rect x="$0" y="$1" width="$2" height="$3" fill="$4")", x,
                              y, width, height, fill);
    svg_ += tooltip.empty() ? "/>\n" : absl::StrCat("><title>", tooltip, "</title></rect>\n");
  }

  void Text(double x, double y, std::string_view anchor, const absl::AlphaNum& text) {
    // The pointer passes through, to the tooltip of the box below.
    absl::SubstituteAndAppend(
        &svg_, R"(<text x="$0" y="$1" text-anchor="$2" pointer-events="none">$3</text>)", x, y,
        anchor, text.Piece());
    svg_ += '\n';
  }

  void Row(size_t rank) {
    const double y = kTop + kRowPitch * rank;
    const double baseline = y + kRowHeight / 2 + 4;
    Text(kLeft - 8, baseline, "end", absl::StrCat("rank ", rank));
    Box(kLeft, y, plot_width_, kRowHeight, kIdleFill);
    for (const auto& [action, start, end] : simulation_.rows[rank]) {
      if (end == start) continue;
      const double width = X(end) - X(start);
      const double seam = std::min(1.0, width / 8);
      Box(X(start), y, width - seam, kRowHeight,
          kFills[static_cast<size_t>(action.kind)][hints_.is_second_shade[action.stage]],
          absl::StrCat(action.ToString(), ": ", start, " to ", end));
      if (width >= number_width_ - kLetterWidth / 2)
        Text(X(start) + (width - seam) / 2, baseline, "middle", action.microbatch);
    }
  }

  void Axis() {
    constexpr double kLeastTickGap = 70;
    const double step = RoundStep(duration_ * kLeastTickGap / plot_width_);
    Text(kLeft - 16, plot_bottom_ + 17, "end", "time");
    for (int tick = 0; step > 0 && tick * step <= duration_; ++tick) {
      Box(X(tick * step) - 0.5, plot_bottom_ - 2, 1, 6, "black");
      Text(X(tick * step), plot_bottom_ + 17, "middle", tick * step);
    }
  }

  void Legend() {
    constexpr double kSwatch = 12;
    const double y = plot_bottom_ + 36;
    double x = kLeft;
    const auto key = [&](std::string_view fill, std::string_view name) {
      Box(x, y, kSwatch, kSwatch, fill);
      Text(x + kSwatch + 5, y + 10, "start", name);
      x += 3 * kSwatch + 6.0 * name.size();
    };
    for (size_t kind = 0; kind < pipeline::kActionNames.size(); ++kind) {
      if (hints_.has_kind[kind]) key(kFills[kind][0], pipeline::kActionNames[kind]);
    }
    key(kIdleFill, "idle");
    if (hints_.has_chunks) key(kFills[0][1], "pale: every second stage");
  }

  const Simulation& simulation_;
  const pipeline::DrawingHints hints_;
  const double duration_;
  const double number_width_;
  const double plot_width_;
  const double plot_bottom_;
  std::string svg_;
};

}  // namespace

std::string DrawAsSvg(const Simulation& simulation, std::string_view title) {
  return SvgPainter(simulation).Paint(title);
}

}  // namespace weft
