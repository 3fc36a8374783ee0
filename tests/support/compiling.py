"""These variables make torch.compile's C++ quick to build, for tests that do not time it."""

# The first skips the trial builds for each instruction set, and the second the vector headers.
QUICK_BUILDS = {"TORCHINDUCTOR_VEC_ISA_OK": "1", "ATEN_CPU_CAPABILITY": "default"}
