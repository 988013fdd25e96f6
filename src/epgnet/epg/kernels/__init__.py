"""The compiled part of EPG. It sees only flat arrays, and knows nothing of sequences or tolerances.

| Module | Holds |
|---|---|
| `config` | The switches for which a kernel is compiled, and how numbers lie in memory |
| `task` | A kernel's arguments |
| `formulas` | The operators, applied to that memory |
| `loop` | The one loop over a schedule, for a SIMD lane and for a CUDA thread |
| `cpu`; `cuda`, `launch` | Each device's storage, and its sum over the slice |
| `adjoint` | The loop run backwards, for gradients |
| `waveform` | The Bloch equation through a waveform, for pulse tables and preparations |
"""
