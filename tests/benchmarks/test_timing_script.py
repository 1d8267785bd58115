import pytest

from synthetic import cells, predicted

timing = pytest.importorskip("timing", reason="the benchmarks are not part of a source distribution")


@pytest.mark.slow
def test_every_stage_can_be_timed(counts_model):
    table = timing.stages(counts_model, predicted(cells(300, seed=1), counts_model), "cpu")
    assert all(stage in table for stage in ("Reading and projecting", "Neighbours", "Doublets", "Policy"))
