import pytest
from region_samples import LABELS, T2_MS

from epgnet.regions import measure


@pytest.mark.parametrize(
    "text",
    [
        "label,t2_ms\n1,90\n2,55\n7,1000\n",
        "1 90\n2 55\n7 1000\n",
        "\ufeffNIST, 20 C\r\n\r\nSphere;T1 (s);T2 (s)\r\n7;2;1\r\n1;0,9;0,09\r\n2;0,5;0,055\r\n;;\r\n",
        "ROI no.\tName\tTrue T2 [ms]\tSD\n1\tgrey\t90\t3\n2\twhite\t55\t2\n7\tCSF\t1000\t9\n8\tfat\t\t1\n",
        "Region,Label,T2\ngrey matter,1,90\nwhite matter,2,55\nCSF,7,1000\n",
        "label,name,value\n1,grey,90\n2,white,55\n7,CSF,1000\n",
        "label,T2\n,s\n1,0.09\n2,0.055\n7,1\n",
        "label T2 (ms)\n1 90\n2 55\n7 1000\n",
    ],
)
def test_reference_table_reads_in_common_layouts(tmp_path, text):
    (tmp_path / "true.csv").write_text(text, "utf-8", newline="")
    assert measure(T2_MS, LABELS, tmp_path / "true.csv", "t2_ms").reference == pytest.approx([90, 55, 1000])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("label,T1\n1,90\n2,55\n", "one named 't2_ms'"),
        ("label,T2*\n1,90\n2,55\n", "one named 't2_ms'"),
        ("label,T2,T2\n1,90,80\n2,55,50\n", "one named 't2_ms'"),
        ("label,T2\n1,0.09\n2,0.055\n", "units differ"),
        ("label,T2 (deg)\n1,90\n2,55\n", "not in a unit"),
        ("label,T2\n1,90\n1,55\n", "Line 3 .* label 1, which is a duplicate"),
        ("label,T2\n1,90\n2.5,55\n", r"Line 3 .* label 2\.5, which is not a non-negative integer"),
        ("label,T2\n1,90\n2,0\n", "above 0"),
        ("label,T2\n3,90\n4,55\n", "no value for any region"),
    ],
)
def test_invalid_reference_table_raises_with_cause(tmp_path, text, message):
    (tmp_path / "true.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        measure(T2_MS, LABELS, tmp_path / "true.csv", "t2_ms")
