"""Anchors from node lists, from degrees, and from a table of all nodes."""

import json

import numpy as np
import pytest

from motefix import limits
from motefix.errors import SiteError
from motefix.evaluation.ground_truth import read_ground_truth
from motefix.geodesy import convert_to_geographic
from motefix.site.loader import load_site

SIMULATION = """<?xml version="1.0" encoding="UTF-8"?>
<simconf version="2023090101"><simulation><motetype>org.contikios.cooja.contikimote.ContikiMoteType
  <mote><interface_config>org.contikios.cooja.interfaces.Position<pos x="-1.5" y="2.125" /></interface_config>
    <interface_config>org.contikios.cooja.contikimote.interfaces.ContikiMoteID<id>1</id></interface_config></mote>
  <mote><interface_config>org.contikios.cooja.interfaces.Position<pos x="1.0E1" y="0.0" z="2.0" /></interface_config>
    <interface_config>org.contikios.cooja.contikimote.interfaces.ContikiMoteID<id>2</id></interface_config></mote>
  <mote><interface_config>org.contikios.cooja.interfaces.Position<pos x="5.0" y="5.0" /></interface_config>
    <interface_config>org.contikios.cooja.contikimote.interfaces.ContikiMoteID<id>9</id></interface_config></mote>
</motetype></simulation><plugin>org.contikios.cooja.plugins.TimeLine<plugin_config><mote>0</mote></plugin_config></plugin>
</simconf>"""
NODES = "id,x,y,role\n1,0,0,Anchor\n2,9,0,sink\ns,3,3,survey point\n17,4,5,target\n"


def load_anchors(directory, content, extra_toml=""):
    (directory / "anchors").write_text(content)
    (directory / "site.toml").write_text(f'[site]\nname = "s"\nanchors = "anchors"\n{extra_toml}')
    return load_site(directory / "site.toml")


def format_iotlab_nodes(*changes):
    items = [
        {"network_address": f"m3-{number}.paris.example.org", "uid": f"{number}354", "mobile": 0, "camera": None}
        | {"x": f"{number}.10", "y": "26.76", "z": "-0.04"}
        | change
        for number, change in enumerate(changes, 1)
    ]
    return json.dumps({"items": items}, indent=4)


def test_motes_of_a_simulation_are_anchors_unless_listed_as_tags(tmp_path):
    points = load_anchors(tmp_path, SIMULATION, '[[tags]]\nid = "9"\n').reference_points
    assert (points.ids, points.xyz.tolist()) == (("1", "2"), [[-1.5, 2.125, 0], [10, 0, 2]])
    assert read_ground_truth(tmp_path / "anchors").trajectories["9"].positions[0, :2].tolist() == [5, 5]


def test_iotlab_nodes_are_named_as_in_the_log(tmp_path):
    site = load_anchors(
        tmp_path, format_iotlab_nodes({}, {"x": 7, "uid": "b080"}, {"mobile": "1"}, {"x": " ", "y": " ", "z": " "})
    )
    assert site.anchor_ids == ("m3-1", "m3-2")
    assert site.reference_points.xyz[:, :2].tolist() == [[1.1, 26.76], [7, 26.76]]
    names = ("M3-1", "m3-1.paris", "m3-1.paris.example.org", "1354", "0x1354")
    assert {site.engine_config.id_resolver.resolve(name) for name in names} == {"m3-1"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (SIMULATION[:-20], "not valid XML"),
        (SIMULATION.replace('x="5.0"', 'x="far"'), "mote 3: x 'far' is not a number"),
        (SIMULATION.replace("<id>9", "<id>1"), "mote 3: id '1' is already on mote 1"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><simconf/>', "declares entities"),
        ('<?xml version="1.0"?><gpx/>', "the root <gpx>"),
        ('{"items": [1]}', "not the output of `iotlab-status --nodes`"),
        ('{"items": ' + "[" * 200_000, "not valid JSON"),
        ('{"a": 1}' + " " * limits.MAX_NODE_LIST_BYTES, "larger than the limit"),
        (format_iotlab_nodes({}, {"network_address": "m3-1.lille.example.org"}), "sites lille, paris"),
        ("id,lat,lon\n1,50,4\n2,4,50\n", "row 3: .* km from the origin"),
        ("id,lat,lon\n1,4864900,-7541\n", "latitude '4864900' is beyond the limit of 90"),
        ("id,x,y,role\n1,0,0,anchor\n2,1,1,sensor\n", "row 3: role 'sensor' is not anchor, tag or survey"),
        ("id,x,y,role\n1,0,0,tag\n", "no row has the role anchor"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_anchor_sources_are_rejected(tmp_path, content, message):
    with pytest.raises(SiteError, match=message):
        load_anchors(tmp_path, content)


def test_degrees_are_projected_about_the_first_anchor(tmp_path):
    site = load_anchors(tmp_path, "name,Latitude (°),lng\na,60,10\nb,60.001,10\nc,60,10.001\n")
    # At 60 degrees on WGS 84, a degree of latitude is 111,412 m, and one of longitude 55,800 m.
    assert site.reference_points.xyz[:, :2] == pytest.approx(np.array([[0, 0], [0, 111.412], [55.8, 0]]), abs=0.001)
    assert (site.engine_config.origin.latitude, site.engine_config.origin.longitude) == (60, 10)


def test_degrees_round_trip_through_a_given_origin(tmp_path):
    toml = 'survey = "survey.csv"\norigin = { latitude = -16.5, longitude = 179.9995, bearing = 30 }\n'
    (tmp_path / "survey.csv").write_text("id,lat,lon\np,-16.5002,179.9999\n")
    site = load_anchors(tmp_path, "id,lat,lon\na,-16.5,179.9990\nb,-16.5004,-179.9995\n", toml)
    degrees = convert_to_geographic(site.engine_config.origin, site.reference_points.xyz[:, :2])
    assert degrees == pytest.approx(np.array([[-16.5, 179.999], [-16.5004, -179.9995], [-16.5002, 179.9999]]), abs=1e-9)


def test_one_table_gives_the_anchors_the_survey_and_the_truth(tmp_path):
    site = load_anchors(tmp_path, NODES)
    assert (site.anchor_ids, site.reference_points.ids) == (("1", "2"), ("1", "2", "s"))
    assert list(read_ground_truth(tmp_path / "anchors").trajectories) == ["17"]
    assert load_anchors(tmp_path, "id,x,y,role\n1,0,0,anchor\n17,,,tag\n").anchor_ids == ("1",)


@pytest.mark.parametrize("roles", [("sink", "relay"), ("node", "node"), ("root", ""), ("anchor", "Border router")])
def test_roles_within_the_infrastructure_leave_every_row_an_anchor(tmp_path, roles):
    assert load_anchors(tmp_path, "id,x,y,role\n1,0,0,{}\n2,5,5,{}\n".format(*roles)).anchor_ids == ("1", "2")
