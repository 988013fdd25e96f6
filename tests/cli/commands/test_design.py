import numpy as np
import pytest

from epgnet import EPG, Pulse, crlb, read_sequence, trains


@pytest.mark.parametrize(("pulse", "uses_epg"), [("gaussian", False), ("ideal", True)])
def test_design_writes_better_train_for_any_pulse(run_cli, scan_sequence, pulse, uses_epg):
    output = run_cli(
        f"design scan.csv --pulse {pulse} --t1-ms 900 --t2-ms 85 --knots 3 --max-flip-deg 70 -o new.csv"
    )
    assert ("runs on EPG" in output) == uses_epg
    designed = read_sequence("new.csv")
    start = scan_sequence.replace(pulse=getattr(Pulse, pulse)())
    assert designed.replace(flip_deg=start.flip_deg) == start
    assert designed.flip_deg.max() <= 70
    before = crlb(start, EPG(), 900, 85, noise=0.01)
    after = crlb(designed, EPG(), 900, 85, noise=0.01)
    assert sum((getattr(after, name) / getattr(before, name)) ** 2 for name in ("t1_ms", "t2_ms", "pd")) < 3


def test_design_accepts_any_parameter(run_cli, tmp_path):
    np.savetxt("fa.txt", trains.lobes([35, 60, 20], 150))
    schedule_options = "fa.txt --tr-ms 12 --te-ms 3 --ti-ms 20 --pulse ideal"
    tissue_options = "--t1-ms 900 --t2-ms 80 --b0-hz 5 --unknown t1 T2 b1 --weights 1 1 2 0"
    assert "B1" in run_cli(f"design {schedule_options} {tissue_options} --knots 3 --generations 2 -o new.csv")
    assert (tmp_path / "new.csv").exists()
