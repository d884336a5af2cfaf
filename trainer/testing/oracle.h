// Compares `weft train` with runs that PyTorch made in float64, recorded by tools/make_case.py.
#pragma once

#include <string>
#include <tuple>

#include "gtest/gtest.h"

namespace weft::trainer {

// A case, and flags without their dashes. After "then" come those of a launch that resumes.
using OracleRun = std::tuple<std::string, std::string>;

void ExpectMatchesPyTorch(const OracleRun& run, const std::string& binary);

std::string CaseName(const ::testing::TestParamInfo<OracleRun>& info);

}  // namespace weft::trainer
