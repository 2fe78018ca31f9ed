"""The closed loop at a tiny size: checkpoints choose items, and their clicks train the next ones."""

from xml.etree import ElementTree

import pyarrow.compute as pc

from testbed.loop.__main__ import main
from testbed.loop.results import auc, click_rate, random_click_rate
from testbed.loop.run import POLICIES, VISITS_AN_HOUR


def test_checkpoints_rank_items_and_clicks_come_back_through_the_join(tmp_path, capsys):
    chart = tmp_path / "loop.svg"
    outcome = main(["--seeds=1", "--warm-up=24", "--hours=4", "--period=2", f"--chart={chart}"])

    rows = outcome.impressions
    assert sorted(rows["impression"].to_pylist()) == list(range(28 * 3 * VISITS_AN_HOUR))
    # A stalled machine may make some clicks miss the window.
    assert outcome.clicks_sent / 2 < pc.sum(rows["click"]).as_py() <= outcome.clicks_sent

    def served(policy, hour):
        return rows.filter((pc.field("policy") == policy) & (pc.field("hour") == hour))

    checkpoints = {
        policy: [served(policy, hour)["checkpoint"][0].as_py() for hour in range(-1, 4)]
        for policy in POLICIES
    }
    assert checkpoints == {
        "frozen": [0, 1, 1, 1, 1],
        "periodic": [0, 1, 1, 2, 2],
        "continuous": [0, 1, 2, 3, 4],
    }
    assert served("continuous", 3)["item"] != served("frozen", 3)["item"]

    live = rows.filter(pc.field("hour") >= 0)
    assert click_rate(live) > 1.5 * random_click_rate(live)
    assert auc(live) > 0.6
    assert "| continuous |" in capsys.readouterr().out
    assert "retrained every 2 hours" in "".join(ElementTree.parse(chart).getroot().itertext())
