import pytest
from schedule_samples import REQUIRED_KEYWORDS

from epgnet import read_sequence


@pytest.fixture
def read_schedule_text(tmp_path):
    def read_text(text, required_keywords=None, **keywords):
        """Read `text` as a table. By default, pass `pulse`, and `ti_ms` unless the table has inversions."""
        path = tmp_path / "schedule.csv"
        content = text if isinstance(text, bytes) else text.encode()
        path.write_bytes(content)
        if required_keywords is None:
            has_inversions = b"TI" in content or keywords.get("flip_180") == "inversion"
            required_keywords = {"pulse": "gaussian"} if has_inversions else REQUIRED_KEYWORDS
        return read_sequence(path, **required_keywords | keywords)

    return read_text
