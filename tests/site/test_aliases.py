import unicodedata

import pytest

from motefix.errors import SiteError
from motefix.ids import IdResolver
from motefix.offline.batch import aggregate_readings
from motefix.site.loader import load_site
from support import ideal_site

DECOMPOSED = unicodedata.normalize("NFD", "Küche")


def load_config(directory, anchors_csv, extra_toml=""):
    (directory / "anchors.csv").write_text(anchors_csv)
    (directory / "site.toml").write_text(f'[site]\nname = "s"\nanchors = "anchors.csv"\n{extra_toml}')
    return load_site(directory / "site.toml").engine_config


def list_reference_links(config, links):
    aggregated = aggregate_readings(config, [ideal_site.build_readings(0.0, links)])
    pairs = zip(aggregated.reference_links.tx, aggregated.reference_links.rx, strict=True)
    return sorted((config.points.ids[tx], config.points.ids[rx]) for tx, rx in pairs), aggregated.tags


def test_case_and_unicode_composition_do_not_distinguish_ids(tmp_path):
    config = load_config(tmp_path, "id,x,y\nKüche,0,0\nHall,5,0\n")
    links, tags = list_reference_links(
        config, [(DECOMPOSED.upper(), "hall", -60), ("T", "Hall", -60), ("t", "Hall", -61)]
    )
    assert (links, [tag.key for tag in tags]) == ([("Küche", "Hall")], ["t"])


@pytest.mark.parametrize(("first", "second"), [("Kitchen", "kitchen"), ("Küche", DECOMPOSED)])
def test_anchors_that_differ_only_in_spelling_stay_distinct(tmp_path, first, second):
    config = load_config(tmp_path, f"id,x,y\n{first},0,0\n{second},5,0\n")
    assert list_reference_links(config, [(first, second, -60)]) == ([(first, second)], [])


def test_a_third_spelling_of_ambiguous_ids_names_neither():
    assert not IdResolver(["Ab", "ab"]).is_listed("AB")


def test_aliases_name_anchors_and_tags(tmp_path):
    toml = '[[tags]]\nid = "5"\naliases = ["05:00"]\n[locate]\nignore_anchors = ["c"]\n'
    config = load_config(tmp_path, "id,x,y,aliases\n1,0,0,01:00 0x100\n2,5,0,\n3,9,9,C\n", toml)
    readings = [("01:00", "2", -60), ("2", "256", -60), ("05:00", "1", -60), ("5", "2", -60), ("3", "1", -70)]
    links, tags = list_reference_links(config, readings)
    assert (links, [tag.display_id for tag in tags]) == ([("1", "2"), ("2", "1")], ["5"])


def test_uids_are_aliases_in_each_notation_unless_they_collide(tmp_path):
    config = load_config(
        tmp_path, "id,x,y,uid\nm3-1,0,0,0a12\nm3-2,5,0,2354\nm3-3,0,5,9044\nm3-4,5,5,b1b1\nm3-5,9,9,b1b1\n"
    )
    keys = [config.id_resolver.resolve(uid) for uid in ("0A12", "a12", "0x0a12", "2578", "2354", "9044", "b1b1")]
    assert keys == ["m3-1", "m3-1", "m3-1", "m3-1", "m3-2", "m3-3", "b1b1"]


@pytest.mark.parametrize(
    ("cell", "toml", "message"),
    [
        ("02", "", "anchors.csv, row 2: alias '02' of '1' already names '2'"),
        ("a", '[[tags]]\nid = "5"\naliases = ["a"]\n', "alias 'a' of '5' already names '1'"),
        (" ".join("abcdefghijklmnopq"), "", "the limit is 16"),
    ],
)
def test_invalid_aliases_are_rejected(tmp_path, cell, toml, message):
    with pytest.raises(SiteError, match=message):
        load_config(tmp_path, f"id,x,y,aliases\n1,0,0,{cell}\n2,5,0,\n", toml)
