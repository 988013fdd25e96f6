from epgnet import Sequence


def test_inversions_read_from_rows_or_ti_column(read_schedule_text):
    expected = Sequence([10, 20, 30], [12, 300, 12], 3, {0: 21, 2: 100}, pulse="gaussian")
    text_with_rows = "FA,TR,TE\n180,21,0\n10,12,3\n20,300,3\n180,100,0\n30,12,3\n"
    assert read_schedule_text(text_with_rows, flip_180="inversion") == expected
    text_with_column = "FA,TR,TE,TI\n10,12,3,21\n20,300,3,0\n30,12,3,100\n"
    assert read_schedule_text(text_with_column) == expected
    assert dict(read_schedule_text(text_with_column, ti_ms=50).ti_ms) == {0: 50, 2: 50}
    assert not read_schedule_text(text_with_column, ti_ms=None).ti_ms
