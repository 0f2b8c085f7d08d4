from tests import surface


def test_nothing_becomes_public_by_accident():
    assert surface.surface() == surface.PINNED.read_text().splitlines()
