import numpy as np
import pytest

from epgnet import Pulse, Sequence
from epgnet.epg import pulse_table
from epgnet.epg.quadrature import SliceGrid, compute_positions
from epgnet.epg.schedule import Schedule
from epgnet.tissues import Tissues


@pytest.mark.parametrize("is_symmetric", [True, False])
@pytest.mark.parametrize(
    "pulse", [Pulse.gaussian(), Pulse.sinc(3, 12), Pulse([-0.2, 0.3, 1, 0.8j], 3, 3)], ids=repr
)
def test_table_interpolated_along_slice_matches_direct_solution(pulse, is_symmetric):
    tissues = Tissues.from_arguments(900, 80).broadcast().flatten()
    schedule = Schedule(Sequence([170], 10, 4, pulse=pulse), tissues, ())
    domain = pulse_table.TableDomain.from_tissues(schedule, tissues)
    grid = SliceGrid(schedule.pulses, 100, is_symmetric)
    expected = pulse_table._fit_coefficients(domain, compute_positions(grid)[0][::7])
    actual = pulse_table.tabulate_pulses(domain, grid).coefficients[::7, :, : expected.shape[2]]
    np.testing.assert_allclose(actual, expected, atol=3e-7)
