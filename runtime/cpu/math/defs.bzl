"""The instruction sets for which the math routines are compiled."""

# One AVX-512 target, AVX2 and the baseline. Each further one would add compile time and no speed.
_TARGETS = ["HWY_AVX3", "HWY_AVX2", "HWY_SSE2", "HWY_EMU128", "HWY_SCALAR"]

HWY_DEFINES = ["HWY_DISABLED_TARGETS='~(%s)'" % "|".join(_TARGETS)]
