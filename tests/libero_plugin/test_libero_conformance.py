"""The conformance kit on LIBERO."""

import pytest
from libero_bench import start

from refractal.testing import check_adapter
from refractal_libero import LiberoAdapter


@pytest.mark.parametrize("cameras", [(), pytest.param(None, marks=pytest.mark.long)])
def test_the_adapter_keeps_every_rule(cameras):
    adapter = LiberoAdapter()
    starts = [start(adapter, index=index, cameras=cameras) for index in range(3)]
    adapter.close()
    verdicts = {each.rule: each for each in check_adapter(LiberoAdapter, starts, budget=1)}
    assert [str(each) for each in verdicts.values() if each.status == "failed"] == []
    assert verdicts["writes_act"].status == verdicts["any_order_works"].status == "passed"
