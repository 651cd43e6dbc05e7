import pytest

from gradchain.hwgen.graph import Axis, Window
from gradchain.hwgen.kernels.scan import make_scan


@pytest.mark.parametrize("stride", [1, 2, 3])
def test_going_back_there_is_room_for_the_next_row_while_any_window_is_in_use(stride):
    """Or else the tile and the kernel that feeds it would take turns."""
    axis = Axis(12 * stride, kernel=stride + 1, stride=stride, before=1)
    scan = make_scan(Window(axis, axis), backward=True)
    assert scan.ring == max(row.extent for row in scan.rows) + 1
