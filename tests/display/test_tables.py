from xml.etree import ElementTree

import viewstack as vs


def test_str_is_the_table():
    lines = str(vs.View.contiguous((vs.dim("n"), 3)).pad([(0, 0), (1, 0)])).splitlines()
    assert lines[:3] == ["shape    (n, 4)", "source   (n, 3)", "symbols  n >= 1"]
    assert lines[-3:] == [
        "  axis  dim  stride  left pad  right pad",
        "     0    n       3         0          0",
        "     1    4       1         1          0",
    ]


def test_jupyter_shows_the_table_and_the_picture_with_names_as_text():
    page = ElementTree.fromstring(vs.View.contiguous((vs.dim("<b>&", min=10), 2)).T._repr_html_())
    assert [cell.text for cell in page.findall("table")[1][2]] == ["1", "<b>&", "2", "0", "0"]
    assert [part.text for part in page][-2:] == ["drawn at <b>&=10", "\n"]
    assert page[-1].tag.endswith("svg")
