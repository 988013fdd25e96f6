import importlib.util
import sys

import pytest

from epgnet._compiler.jit import compile_kernel


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("byte_count", [0, 100])
def test_truncated_cache_file_is_compiled_again(tmp_path, monkeypatch, suffix, byte_count):
    def count_cache_hits():
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        monkeypatch.setitem(sys.modules, "doubling", module)
        compiled = compile_kernel(module.double_value)
        assert compiled(21) == 42
        return sum(compiled.stats.cache_hits.values())

    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    (tmp_path / "doubling.py").write_text("def double_value(x):\n    return 2 * x\n")
    spec = importlib.util.spec_from_file_location("doubling", tmp_path / "doubling.py")
    assert (count_cache_hits(), count_cache_hits()) == (0, 1)
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(file.read_bytes()[:byte_count])
    assert (count_cache_hits(), count_cache_hits()) == (0, 1)
