#include "trainer/planner/calibrate/calibrate.h"

#include <cstdlib>
#include <optional>
#include <string>

#include "autograd/testing/status_matchers.h"
#include "trainer/io/file.h"
#include "trainer/io/path.h"
#include "trainer/machine/known.h"
#include "trainer/machine/machine_file.h"

namespace weft::trainer {
namespace {

TEST(Calibrate, KeepsWhatIsKnownOfTheNetwork) {
  setenv("WEFT_CACHE", ::testing::TempDir().c_str(), /*replace=*/1);
  Machine kept = UncalibratedHost(std::nullopt);
  kept.between_hosts.bytes_per_s = 7e9;
  kept.hosts_per_pod = 16;
  kept.oversubscription = 3;
  const std::string path = CalibrationPath(std::nullopt);
  ASSERT_OK(CreateFolder(std::string(FolderOf(path))));
  ASSERT_OK(WriteFile(path, MachineToText(kept)));

  ASSERT_OK_AND_ASSIGN(const Calibration calibration, Calibrate(DeviceKind::kCpu, /*quick=*/true));
  EXPECT_EQ(calibration.machine.between_hosts, kept.between_hosts);
  EXPECT_EQ(calibration.machine.hosts_per_pod, 16);
  EXPECT_EQ(calibration.machine.oversubscription, 3);
}

}  // namespace
}  // namespace weft::trainer
